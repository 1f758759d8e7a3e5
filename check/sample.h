/* The outputs that are judged, with the reference's values for them. */
#ifndef CVY_CHECK_SAMPLE_H
#define CVY_CHECK_SAMPLE_H

#include "core/device.h"
#include "ref/reference.h"

typedef struct cvy_sample {
    int64_t count;
    cvy_point *points;
    cvy_exact *exact;
} cvy_sample;

typedef struct cvy_sampling {
    int64_t budget; /* about how many products the reference may compute */
    uint64_t seed;
    const cvy_point *inputs; /* elements of x; the outputs around them are included */
    int input_count;
} cvy_sampling;

/* Chooses all outputs if the budget allows. Otherwise it takes every corner (which includes the
 * last channel and image), many outputs near the edges, and the rest anywhere. */
convoy_status cvy_sample_create(const cvy_reference *r, const cvy_sampling *sampling,
                                cvy_sample *sample, cvy_reason *why);
void cvy_sample_destroy(cvy_sample *sample);

/* Fills in sample->exact. */
void cvy_sample_compute(cvy_sample *sample, const cvy_reference *r, const cvy_pool *pool);

/* The most terms of one output's sum, apart from those that padding folds into dx. */
int64_t cvy_terms_per_output(const cvy_reference *r);

/* What one output costs, in the budget's unit. */
int64_t cvy_output_cost(const cvy_reference *r);

#endif
