/* Which tilings to offer, how accurate they are and what they cost. */
#ifndef CVY_CPU_WINOGRAD_CHOOSE_H
#define CVY_CPU_WINOGRAD_CHOOSE_H

#include "cpu/winograd/tiling.h"

enum { CVY_MAX_SHORTLIST = 16 };
/* With the planner's rounding, this stays within 8 MiB a thread. */
enum { CVY_MAX_SCRATCH_BYTES = (8 << 20) - CVY_WORKSPACE_ALIGNMENT };

static inline size_t cvy_scratch_cap(const cvy_request *request)
{
    return request->workspace_cap < CVY_MAX_SCRATCH_BYTES ? request->workspace_cap
                                                          : CVY_MAX_SCRATCH_BYTES;
}

/* The transform of each axis. */
typedef struct cvy_transform_shape {
    int outputs[CVY_AXES], taps[CVY_AXES];
} cvy_transform_shape;

/* Writes the most promising shapes that are accurate enough, and returns how many. Unless
 * `named` is NULL, only that one competes. */
int cvy_shortlist_shapes(const cvy_request *request, const cvy_transform_shape *named,
                         cvy_transform_shape shapes[CVY_MAX_SHORTLIST]);

/* False where that shape is no transform, or not accurate enough for this filter. */
bool cvy_make_tiling(const cvy_problem *p, const cvy_transform_shape *shape, int widest_panel,
                     cvy_winograd_tiling *t);

/* Asking for this weight format selects that shape, on the shortlist or not. */
uint64_t cvy_winograd_format(const cvy_problem *p, const cvy_cpu *cpu,
                             const cvy_transform_shape *shape, const cvy_packing *direct);

cvy_accuracy cvy_tiling_accuracy(const cvy_winograd_tiling *t);

/* Keeps within `cap` bytes of scratch, or else gives the smallest blocking. */
cvy_blocking cvy_choose_blocking(const cvy_problem *p, const cvy_winograd_tiling *t,
                                 const cvy_cpu *cpu, size_t cap);

/* On one thread. */
double cvy_winograd_seconds(const cvy_problem *p, const cvy_winograd_tiling *t,
                            const cvy_blocking *b, const cvy_cpu *cpu);

/* What it takes to stream one line, from the level of cache that holds so many bytes. */
double cvy_line_fetch_seconds(const cvy_cpu *cpu, double working_bytes);

/* The time of two things that run side by side, and hinder each other most when they are equal. */
static inline double cvy_overlapped(double a, double b, double hindrance)
{
    const double longer = a > b ? a : b, shorter = a > b ? b : a;
    return longer + hindrance * shorter * shorter / longer;
}

#endif
