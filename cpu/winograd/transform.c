/* The table of interpolation points, and the coefficients that follow from them. */
#include "cpu/winograd/transform.h"

#include <string.h>

typedef struct point_set {
    double pair[CVY_MAX_PAIRS], lone;
    /* By the smaller of outputs and taps, from 2 up. With A, G and B the three matrices, the
     * square of the gain is the sum over points of |A_p|^2 |G_p|^2 |B_p|^2 / (outputs * taps). */
    double gain[CVY_MAX_PAIRS];
} point_set;

/* By number of points. Each set minimises the gain among multiples of 1/32, which keeps most
 * coefficients exact. Even sizes have the lower gain, since all their points pair up. */
static const point_set point_sets[CVY_MAX_POINTS + 1] = {
    [3] = {{0}, 1, {1.42}},
    [4] = {{1}, 0, {1.30}},
    [5] = {{1.375}, 0.5, {2.09, 2.01}},
    [6] = {{0.65625, 1.53125}, 0, {2.31, 2.18}},
    [7] = {{0.90625, 1.84375}, 0.375, {4.01, 3.70, 3.62}},
    [8] = {{0.5, 1, 2}, 0, {4.98, 4.55, 4.38}},
    [9] = {{0.71875, 1.15625, 2.28125}, 0.28125, {9.01, 8.11, 7.69, 7.57}},
    [10] = {{0.40625, 0.8125, 1.25, 2.40625}, 0, {11.89, 10.64, 10.01, 9.74}},
};

double cvy_transform_gain(int outputs, int taps)
{
    const int points = outputs + taps - 1, smaller = outputs < taps ? outputs : taps;
    if (outputs == 1 && taps == 1)
        return 1;
    if (smaller < 2 || points > CVY_MAX_POINTS || taps > CVY_MAX_TAPS)
        return 0;
    return point_sets[points].gain[smaller - 2];
}

static int count_pairs(int points)
{
    return points < 2 ? 0 : (points - 2) / 2;
}

/* The product of z - p^2 over all pairs but one. The leading 1 is left out. */
static void expand_pairs(const point_set *set, int pairs, int except, float *coefficients)
{
    double product[CVY_MAX_PAIRS + 1] = {1};
    int degree = 0;
    for (int i = 0; i < pairs; i++) {
        if (i == except)
            continue;
        for (int j = ++degree; j >= 0; j--)
            product[j] = (j > 0 ? product[j - 1] : 0) - set->pair[i] * set->pair[i] * product[j];
    }
    for (int j = 0; j < degree; j++)
        coefficients[j] = (float)product[j];
}

static void list_powers(double base, float powers[CVY_MAX_POINTS])
{
    double power = 1;
    for (int j = 0; j < CVY_MAX_POINTS; j++) {
        powers[j] = (float)power;
        power *= base;
    }
}

void cvy_transform_init(cvy_transform *t, int outputs, int taps)
{
    *t = (cvy_transform){.outputs = outputs, .taps = taps, .points = outputs + taps - 1};
    const point_set *set = &point_sets[t->points];
    const int pairs = count_pairs(t->points);
    expand_pairs(set, pairs, -1, t->all_pairs);
    for (int i = 0; i < pairs; i++) {
        expand_pairs(set, pairs, i, t->other_pairs[i]);
        list_powers(set->pair[i], t->pair_power[i]);
    }
    list_powers(set->lone, t->lone_power);
}

static double finite_point(int points, int index)
{
    const point_set *set = &point_sets[points];
    if (index == 0)
        return 0;
    if (index > 2 * count_pairs(points))
        return set->lone;
    return index % 2 ? set->pair[index / 2] : -set->pair[index / 2 - 1];
}

/* Lagrange's denominators all go here, where they cost nothing at run time. */
void cvy_transform_weights(const cvy_transform *t, double matrix[CVY_MAX_POINTS][CVY_MAX_POINTS])
{
    const int finite = t->points - 1;
    memset(matrix, 0, sizeof(double[CVY_MAX_POINTS][CVY_MAX_POINTS]));
    for (int i = 0; i < finite; i++) {
        const double point = finite_point(t->points, i);
        double value = 1;
        for (int j = 0; j < finite; j++)
            if (j != i)
                value /= point - finite_point(t->points, j);
        for (int tap = 0; tap < t->taps; tap++) {
            matrix[i][tap] = value;
            value *= point;
        }
    }
    matrix[finite][t->taps - 1] = 1;
}
