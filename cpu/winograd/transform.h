/* The Winograd transforms of one axis. F(m, r) gives m outputs of r taps from m + r - 1 products,
 * one for each interpolation point.
 *
 * Points come in this order: 0; pairs +p, -p; one lone point where the count is odd; infinity.
 * F(1, 1) has a single point and leaves its axis as it is. */
#ifndef CVY_CPU_WINOGRAD_TRANSFORM_H
#define CVY_CPU_WINOGRAD_TRANSFORM_H

enum { CVY_MAX_PAIRS = 4, CVY_MAX_POINTS = 2 * CVY_MAX_PAIRS + 2, CVY_MAX_TAPS = 7 };

typedef struct cvy_transform {
    int outputs, taps, points;
    /* The input side, as monic polynomials in x^2 from the lowest power up: the one whose roots
     * are all the pairs, and for each pair the one whose roots are the others. */
    float all_pairs[CVY_MAX_PAIRS], other_pairs[CVY_MAX_PAIRS][CVY_MAX_PAIRS];
    /* The output side: powers of each pair's p, and of the lone point. */
    float pair_power[CVY_MAX_PAIRS][CVY_MAX_POINTS], lone_power[CVY_MAX_POINTS];
} cvy_transform;

/* How many times a direct sum's rms error that transform has, or 0 where there is none. */
double cvy_transform_gain(int outputs, int taps);

void cvy_transform_init(cvy_transform *t, int outputs, int taps);

/* The weight side: matrix[point][tap]. */
void cvy_transform_weights(const cvy_transform *t, double matrix[CVY_MAX_POINTS][CVY_MAX_POINTS]);

#endif
