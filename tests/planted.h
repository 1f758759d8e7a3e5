/* Results with known faults, made without the code that diagnoses them. */
#ifndef CVY_TESTS_PLANTED_H
#define CVY_TESTS_PLANTED_H

#include "check/data.h"

/* A problem as stated, its data, and a y to be made. The tensors are dense and f32 unless the
 * problem says otherwise. */
typedef struct scene {
    convoy_problem problem;
    cvy_data data;
    void *y;
    cvy_reference reference;
} scene;

scene scene_open(const char *text, cvy_data_kind kind);
/* Two small images, and a kernel of 3 on each axis unless `filters`, such as "6x12", is NULL. */
scene scene_at_rank(int rank, const char *channels, const char *filters, const char *keys,
                    cvy_data_kind kind);
void scene_close(scene *s);

/* Makes y from the same bytes under other keys. */
void scene_compute(scene *s, const char *overrides);
void scene_compute_from(scene *s, const char *overrides, const convoy_tensors *inputs);

/* A copy of an f32 tensor, with a function applied. The caller frees it. */
float *scene_copy(const scene *s, cvy_role role, float (*change)(float));

/* Makes y from rounded copies of x and w. */
void scene_round_inputs(scene *s, float (*to_narrow)(float), const char *overrides);

float unchanged(float v);
float round_to_tf32_even(float v);
float round_to_tf32_away(float v);
float truncate_to_tf32(float v);
float round_to_f16(float v);
float round_to_bf16(float v);

/* Makes y with a running sum that is rounded after each `block` products. */
void scene_sum_narrowly(scene *s, float (*round_sum)(float), int block);

/* Makes y in fp32 by F(4, 3) along the last axis, which must have 3 taps and no padding. */
void scene_use_winograd(scene *s);

/* The report of convoy_diagnose(), which lasts until the next one. */
const convoy_report *scene_diagnose(const scene *s);

/* Its causes must be exactly these, joined by spaces. */
const convoy_report *scene_expect(const scene *s, bool ok, const char *causes);

#endif
