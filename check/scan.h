/* Passes over every element of a host tensor, in memory order and on all threads. */
#ifndef CVY_CHECK_SCAN_H
#define CVY_CHECK_SCAN_H

#include "core/device.h"
#include "ref/reference.h"

/* Every byte of an output before a run, and of a view's gaps: a NaN in each type. */
enum { CVY_POISON = 0xff };

/* Evenly spaced elements. */
typedef struct cvy_run_of {
    int64_t offset, step, count;
} cvy_run_of;

/* Visits every element once, in runs, and adds up what the visits return. */
uint64_t cvy_scan(const cvy_pool *pool, const cvy_view *view,
                  uint64_t (*visit)(const void *argument, const cvy_run_of *run),
                  const void *argument);

/* The element at an offset, or the last one before it, in a view whose elements are distinct. */
cvy_point cvy_point_from_offset(const cvy_view *y, int64_t offset);

typedef struct cvy_host_tensor {
    const void *data;
    convoy_dtype dtype;
    cvy_view view;
} cvy_host_tensor;

int64_t cvy_count_nans(const cvy_pool *pool, const cvy_host_tensor *tensor, bool infinities_too);

/* Elements in a view's gaps that are no longer poison. */
int64_t cvy_count_overwritten_gaps(const cvy_pool *pool, const cvy_host_tensor *tensor);

/* The largest finite magnitude. */
double cvy_peak(const cvy_pool *pool, const cvy_host_tensor *tensor);

/* A hash of the elements' bits, with all NaNs alike. */
uint64_t cvy_digest(const cvy_pool *pool, const cvy_host_tensor *tensor);

#endif
