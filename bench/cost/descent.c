/* Levenberg-Marquardt on the logarithms of the prices. Slopes come from nudging a price and asking
 * the solvers again, so the fitter knows no algorithm. */
#include "bench/cost/descent.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "bench/cost/replay.h"
#include "cpu/prices.h"
#include "gpu/prices.h"

/* The loss, in squares of logarithms. Each layer weighs 1 for how its candidates' errors differ. */
#define ABSOLUTE_WEIGHT 0.15 /* of their common error, which no choice within a layer feels */
#define ORDER_WEIGHT 3.0     /* of a slower candidate that is not estimated as slower */
#define PACKING_WEIGHT 0.1
#define PRIOR_WEIGHT 0.01 /* of each price's distance from the generic one */
#define NEAR 0.2          /* candidates that lose by much more than this count for little */
#define OUTLIER 0.25      /* larger errors count in proportion, not squared */

#define NUDGE 1e-5
#define LONGEST_STEP 0.7
enum { ITERATIONS = 14, TRIES = 4, PRICES_AT_ONCE = 12 };

_Static_assert(sizeof(cvy_cpu_prices) <= sizeof(double[CVY_MOST_PRICES]) &&
                   sizeof(cvy_gpu_prices) <= sizeof(double[CVY_MOST_PRICES]),
               "a list holds a table");

static cvy_price_list list_of(const cvy_timings *timings, const cvy_cpu_prices *cpu,
                              const cvy_gpu_prices *gpu)
{
    const bool on_cpu = timings->context.wanted == CONVOY_DEVICE_CPU;
    const size_t bytes = on_cpu ? sizeof *cpu : sizeof *gpu;
    cvy_price_list list = {(int)(bytes / sizeof(double)), {0}};
    memcpy(list.price, on_cpu ? (const void *)cpu : gpu, bytes);
    return list;
}

cvy_price_list cvy_own_prices(const cvy_timings *timings)
{
    const cvy_machine *machine = &timings->context.machine;
    return list_of(timings, machine->cpu.prices, machine->gpu.prices);
}

cvy_price_list cvy_generic_prices_for(const cvy_timings *timings)
{
    return list_of(timings, &cvy_generic_prices, &cvy_generic_gpu_prices);
}

cvy_machine cvy_priced_machine(const cvy_timings *timings, const cvy_price_list *prices)
{
    cvy_machine machine = timings->context.machine;
    if (timings->context.wanted == CONVOY_DEVICE_CPU)
        machine.cpu.prices = (const cvy_cpu_prices *)prices->price;
    else
        machine.gpu.prices = (const cvy_gpu_prices *)prices->price;
    return machine;
}

/* ------------------------------------------------------------------------------------ slopes */

/* Of the logarithm of an estimate, by that of each price. */
typedef struct slopes {
    float run[CVY_MOST_PRICES], packing[CVY_MOST_PRICES];
} slopes;

typedef struct fitter {
    const cvy_timings *timings;
    cvy_price_list prices, prior;
    cvy_estimate *estimates, *tried; /* for each record: at `prices`, and after a step */
    slopes *slopes;
    bool timed[CVY_MOST_PRICES]; /* some estimate of a record depends on it */
    double gradient[CVY_MOST_PRICES];
    double hessian[CVY_MOST_PRICES][CVY_MOST_PRICES], factor[CVY_MOST_PRICES][CVY_MOST_PRICES];
} fitter;

static void estimate_all(const fitter *f, const cvy_price_list *prices, cvy_estimate *estimates)
{
    const cvy_machine machine = cvy_priced_machine(f->timings, prices);
#ifdef _OPENMP
#pragma omp parallel for schedule(dynamic)
#endif
    for (int i = 0; i < f->timings->layer_count; i++) {
        const cvy_timed_layer *layer = &f->timings->layers[i];
        cvy_estimate_records(f->timings, &machine, layer, 0, layer->count,
                             estimates + layer->first);
    }
}

typedef struct span {
    int first, end;
} span;

static float slope_of(double before, double after)
{
    return before > 0 && after > 0 ? (float)((after / before - 1) / NUDGE) : 0;
}

/* Nudges those prices together, and tells whether any of those records moved. */
static bool nudge(const fitter *f, const cvy_timed_layer *layer, span records, span prices)
{
    cvy_price_list nudged = f->prices;
    const cvy_machine machine = cvy_priced_machine(f->timings, &nudged);
    for (int j = prices.first; j < prices.end; j++)
        nudged.price[j] *= 1 + NUDGE * (1 + j - prices.first);
    cvy_estimate after[CVY_MOST_RECORDS];
    cvy_estimate_records(f->timings, &machine, layer, records.first, records.end, after);
    bool moved = false;
    for (int i = records.first; i < records.end; i++) {
        const cvy_estimate *before = &f->estimates[layer->first + i];
        slopes *s = &f->slopes[layer->first + i];
        s->run[prices.first] = slope_of(before->run, after[i].run);
        s->packing[prices.first] = slope_of(before->packing, after[i].packing);
        moved |= s->run[prices.first] != 0 || s->packing[prices.first] != 0;
    }
    return moved;
}

/* A solver reads few of the prices, and those lie together. */
static void find_slopes(const fitter *f, const cvy_timed_layer *layer)
{
    const cvy_record *r = f->timings->records + layer->first;
    memset(f->slopes + layer->first, 0, (size_t)layer->count * sizeof(slopes));
    for (span records = {0}; records.end < layer->count; records.first = records.end) {
        while (records.end < layer->count && r[records.end].solver == r[records.first].solver)
            records.end++;
        for (span some = {0}; some.end < f->prices.count; some.first = some.end) {
            some.end = (int)fmin(some.first + PRICES_AT_ONCE, f->prices.count);
            if (!nudge(f, layer, records, some))
                continue;
            for (int j = some.first; j < some.end; j++)
                nudge(f, layer, records, (span){j, j + 1});
        }
    }
}

/* -------------------------------------------------------------------------------------- loss */

/* Adds up the loss of some estimates, and where `learns` also its normal equations. */
typedef struct tally {
    fitter *f;
    const cvy_estimate *estimates;
    bool learns;
    double loss;
} tally;

/* A term whose slopes are a - b. `b` may be NULL. */
static void add_term(tally *t, double weight, double error, const float *a, const float *b)
{
    const double size = fabs(error);
    t->loss += weight * (size < OUTLIER ? size * size : OUTLIER * (2 * size - OUTLIER));
    if (!t->learns)
        return;
    weight *= size < OUTLIER ? 1 : OUTLIER / size;
    int index[CVY_MOST_PRICES], count = 0;
    double slope[CVY_MOST_PRICES];
    for (int j = 0; j < t->f->prices.count; j++) {
        const double value = a[j] - (b ? b[j] : 0);
        if (value != 0) {
            index[count] = j;
            slope[count++] = value;
        }
    }
    for (int j = 0; j < count; j++) {
        t->f->gradient[index[j]] += weight * slope[j] * error;
        for (int k = 0; k <= j; k++)
            t->f->hessian[index[j]][index[k]] += weight * slope[j] * slope[k];
    }
}

/* A layer's candidates that are still offered. */
typedef struct field {
    int count, best;
    double time[CVY_MOST_RECORDS], estimate[CVY_MOST_RECORDS]; /* logarithms */
    double weight[CVY_MOST_RECORDS];                           /* they add up to 1 */
    const float *slopes[CVY_MOST_RECORDS];
} field;

/* A candidate matters if it is nearly the best, or if it looked so before this step. */
static field field_of(const tally *t, const cvy_timed_layer *layer)
{
    const fitter *f = t->f;
    field c = {0};
    double before[CVY_MOST_RECORDS], lowest = INFINITY, sum = 0;
    for (int i = layer->first; i < layer->first + layer->count; i++) {
        if (f->estimates[i].run == 0)
            continue;
        before[c.count] = log(f->estimates[i].run);
        c.estimate[c.count] = t->estimates[i].run > 0 ? log(t->estimates[i].run) : before[c.count];
        c.time[c.count] = log(cvy_record_seconds(&f->timings->records[i]));
        c.slopes[c.count] = f->slopes[i].run;
        c.best = c.time[c.count] < c.time[c.best] ? c.count : c.best;
        lowest = fmin(lowest, before[c.count++]);
    }
    for (int i = 0; i < c.count; i++) {
        const double behind = fmin(c.time[i] - c.time[c.best], before[i] - lowest) / NEAR;
        sum += c.weight[i] = 1 / (1 + behind * behind);
    }
    for (int i = 0; i < c.count; i++)
        c.weight[i] /= sum;
    return c;
}

static void add_layer(tally *t, const cvy_timed_layer *layer)
{
    const field c = field_of(t, layer);
    float mean_slopes[CVY_MOST_PRICES] = {0};
    double mean_error = 0;
    for (int i = 0; i < c.count; i++) {
        mean_error += c.weight[i] * (c.estimate[i] - c.time[i]);
        for (int j = 0; t->learns && j < t->f->prices.count; j++)
            mean_slopes[j] += (float)c.weight[i] * c.slopes[i][j];
    }
    add_term(t, layer->pass_bytes ? 1 : ABSOLUTE_WEIGHT, mean_error, mean_slopes, NULL);
    for (int i = 0; i < c.count; i++) {
        add_term(t, c.weight[i], c.estimate[i] - c.time[i] - mean_error, c.slopes[i], mean_slopes);
        const double behind = c.time[i] - c.time[c.best];
        const double lead = c.estimate[i] - c.estimate[c.best] - fmin(behind, NEAR) / 2;
        if (lead < 0)
            add_term(t, ORDER_WEIGHT * fmin(behind / NEAR, 2), lead, c.slopes[i], c.slopes[c.best]);
    }
    for (int i = layer->first; i < layer->first + layer->count; i++) {
        const double packing = t->f->timings->records[i].packing;
        if (packing > 0 && t->estimates[i].packing > 0)
            add_term(t, PACKING_WEIGHT, log(t->estimates[i].packing / packing),
                     t->f->slopes[i].packing, NULL);
    }
}

static double loss_of(fitter *f, const cvy_price_list *prices, const cvy_estimate *estimates,
                      bool learns)
{
    tally t = {f, estimates, learns, 0};
    if (learns) {
        memset(f->gradient, 0, sizeof f->gradient);
        memset(f->hessian, 0, sizeof f->hessian);
    }
    for (int i = 0; i < f->timings->layer_count; i++)
        add_layer(&t, &f->timings->layers[i]);
    for (int j = 0; j < prices->count; j++) {
        f->timed[j] |= learns && f->hessian[j][j] > 0;
        const double distance = f->timed[j] ? log(prices->price[j] / f->prior.price[j]) : 0;
        t.loss += PRIOR_WEIGHT * distance * distance;
        f->gradient[j] += learns * PRIOR_WEIGHT * distance;
        f->hessian[j][j] += learns * PRIOR_WEIGHT;
    }
    return t.loss;
}

/* ------------------------------------------------------------------------------------- steps */

/* Solves the damped normal equations by Cholesky's method. */
static cvy_price_list step_with(fitter *f, double damping)
{
    const int n = f->prices.count;
    double step[CVY_MOST_PRICES];
    for (int i = 0; i < n; i++) {
        for (int j = 0; j <= i; j++) {
            double sum = f->hessian[i][j] + (i == j ? damping : 0);
            for (int k = 0; k < j; k++)
                sum -= f->factor[i][k] * f->factor[j][k];
            f->factor[i][j] = i == j ? sqrt(sum) : sum / f->factor[j][j];
        }
        step[i] = -f->gradient[i];
        for (int k = 0; k < i; k++)
            step[i] -= f->factor[i][k] * step[k];
        step[i] /= f->factor[i][i];
    }
    cvy_price_list next = f->prices;
    for (int i = n - 1; i >= 0; i--) {
        for (int k = i + 1; k < n; k++)
            step[i] -= f->factor[k][i] * step[k];
        step[i] /= f->factor[i][i];
        next.price[i] *= exp(fmax(fmin(step[i], LONGEST_STEP), -LONGEST_STEP));
    }
    return next;
}

static void descend(fitter *f)
{
    double damping = 0.05;
    estimate_all(f, &f->prices, f->estimates);
    for (int iteration = 0; iteration < ITERATIONS; iteration++) {
#ifdef _OPENMP
#pragma omp parallel for schedule(dynamic)
#endif
        for (int i = 0; i < f->timings->layer_count; i++)
            find_slopes(f, &f->timings->layers[i]);
        const double before = loss_of(f, &f->prices, f->estimates, true);
        double after = before;
        for (int tries = 0; tries < TRIES && after >= before; tries++) {
            const cvy_price_list next = step_with(f, damping);
            estimate_all(f, &next, f->tried);
            after = loss_of(f, &next, f->tried, false);
            damping *= after < before ? 0.5 : 6;
            if (after < before) {
                f->prices = next;
                memcpy(f->estimates, f->tried, (size_t)f->timings->record_count * sizeof *f->tried);
            }
        }
        if (after > 0.997 * before)
            return;
    }
}

convoy_status cvy_fit_prices(const cvy_timings *timings, cvy_price_list *prices, cvy_reason *why)
{
    const size_t records = (size_t)timings->record_count;
    fitter *f = calloc(1, sizeof *f);
    cvy_estimate *estimates = calloc(2 * records, sizeof *estimates);
    slopes *all = calloc(records, sizeof *all);
    const bool ready = f && estimates && all;
    if (ready) {
        f->timings = timings;
        f->prices = *prices;
        f->prior = cvy_generic_prices_for(timings);
        f->estimates = estimates;
        f->tried = estimates + records;
        f->slopes = all;
        for (int j = 0; j < prices->count; j++)
            f->prior.price[j] = f->prior.price[j] > 0 ? f->prior.price[j] : prices->price[j];
        descend(f);
        *prices = f->prices;
    }
    free(f);
    free(estimates);
    free(all);
    return ready ? CONVOY_OK : cvy_no_memory(why, "the fit");
}
