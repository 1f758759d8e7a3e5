/* Whole-tensor passes. */
#include "check/scan.h"

#include <stdatomic.h>

#include "check/random.h"
#include "core/integer.h"
#include "cpu/parallel.h"

enum { TASK_ELEMENTS = 1 << 18, VECTOR_BLOCK = 64 };

typedef struct {
    cvy_view view; /* innermost axis first, neighbours without a gap merged */
    int64_t elements;
    uint64_t (*visit)(const void *argument, const cvy_run_of *run);
    const void *argument;
    _Atomic uint64_t total;
} scan_job;

static cvy_view in_memory_order(const cvy_view *view)
{
    cvy_view sorted = {.dims = 1, .size = {1}, .stride = {1}};
    bool taken[CONVOY_MAX_DIMS] = {false};
    for (;;) {
        int next = -1;
        for (int d = 0; d < view->dims; d++)
            if (!taken[d] && view->size[d] > 1 && view->stride[d] > 0 &&
                (next < 0 || view->stride[d] < view->stride[next]))
                next = d;
        if (next < 0)
            return sorted;
        taken[next] = true;
        int last = sorted.dims - 1;
        if (view->stride[next] == sorted.size[last] * sorted.stride[last]) {
            sorted.size[last] *= view->size[next];
            continue;
        }
        if (sorted.size[last] > 1)
            last = sorted.dims++;
        sorted.size[last] = view->size[next];
        sorted.stride[last] = view->stride[next];
    }
}

static void scan_task(void *argument, int64_t task, int worker)
{
    (void)worker;
    scan_job *job = argument;
    const cvy_view *view = &job->view;
    const int64_t end = cvy_min((task + 1) * TASK_ELEMENTS, job->elements);
    uint64_t total = 0;
    for (int64_t index = task * TASK_ELEMENTS; index < end;) {
        cvy_run_of run = {0, view->stride[0], view->size[0] - index % view->size[0]};
        run.count = cvy_min(run.count, end - index);
        int64_t rest = index;
        for (int d = 0; d < view->dims; d++) {
            run.offset += rest % view->size[d] * view->stride[d];
            rest /= view->size[d];
        }
        total += job->visit(job->argument, &run);
        index += run.count;
    }
    atomic_fetch_add(&job->total, total);
}

uint64_t cvy_scan(const cvy_pool *pool, const cvy_view *view,
                  uint64_t (*visit)(const void *argument, const cvy_run_of *run),
                  const void *argument)
{
    if (cvy_view_elements(view) == 0)
        return 0;
    scan_job job = {.view = in_memory_order(view), .visit = visit, .argument = argument};
    job.elements = cvy_view_elements(&job.view);
    cvy_parallel_for(pool, pool->threads, cvy_ceil_div(job.elements, TASK_ELEMENTS), scan_task,
                     &job);
    return job.total;
}

cvy_point cvy_point_from_offset(const cvy_view *y, int64_t offset)
{
    cvy_point point = {{0}};
    for (int64_t outer = INT64_MAX;;) {
        int next = -1;
        for (int d = 0; d < y->dims; d++)
            if (y->size[d] > 1 && y->stride[d] < outer &&
                (next < 0 || y->stride[d] > y->stride[next]))
                next = d;
        if (next < 0)
            return point;
        outer = y->stride[next];
        point.at[next] = cvy_min(offset / outer, y->size[next] - 1);
        offset -= point.at[next] * outer;
    }
}

static uint32_t bits_at(const cvy_host_tensor *tensor, int64_t offset)
{
    if (cvy_is_integer(tensor->dtype))
        return tensor->dtype == CONVOY_S32 ? ((const uint32_t *)tensor->data)[offset]
                                           : ((const uint8_t *)tensor->data)[offset];
    return tensor->dtype == CONVOY_F32 ? cvy_float_bits(((const float *)tensor->data)[offset])
                                       : ((const uint16_t *)tensor->data)[offset];
}

/* Counts the elements whose bits under a mask are at least `least`. */
typedef struct {
    const cvy_host_tensor *tensor;
    uint32_t mask, least;
} bit_test;

static uint64_t count_passing(const void *argument, const cvy_run_of *run)
{
    const bit_test test = *(const bit_test *)argument;
    const cvy_host_tensor *tensor = test.tensor;
    uint32_t count = 0;
    int64_t i = 0;
    /* Loops of a fixed length are vectorised at -O2. */
    const bool in_blocks = run->step == 1 && !cvy_is_integer(tensor->dtype);
    for (; in_blocks && i + VECTOR_BLOCK <= run->count; i += VECTOR_BLOCK) {
        const float *words = (const float *)tensor->data;
        const uint16_t *halves = (const uint16_t *)tensor->data;
        const int64_t at = run->offset + i;
        if (tensor->dtype == CONVOY_F32)
            for (int j = 0; j < VECTOR_BLOCK; j++)
                count += (cvy_float_bits(words[at + j]) & test.mask) >= test.least;
        else
            for (int j = 0; j < VECTOR_BLOCK; j++)
                count += (halves[at + j] & test.mask) >= test.least;
    }
    for (; i < run->count; i++)
        count += (bits_at(tensor, run->offset + i * run->step) & test.mask) >= test.least;
    return count;
}

static uint32_t all_bits(convoy_dtype dtype)
{
    return UINT32_MAX >> (32 - 8 * cvy_element_bytes(dtype));
}

/* For an integer type, above every magnitude. */
static uint32_t infinity_bits(convoy_dtype dtype)
{
    if (cvy_is_integer(dtype))
        return UINT32_C(1) << 31;
    return dtype == CONVOY_F32 ? 0x7f800000 : dtype == CONVOY_F16 ? 0x7c00 : 0x7f80;
}

int64_t cvy_count_nans(const cvy_pool *pool, const cvy_host_tensor *tensor, bool infinities_too)
{
    const bit_test test = {tensor, all_bits(tensor->dtype) >> 1,
                           infinity_bits(tensor->dtype) + !infinities_too};
    return (int64_t)cvy_scan(pool, &tensor->view, count_passing, &test);
}

int64_t cvy_count_overwritten_gaps(const cvy_pool *pool, const cvy_host_tensor *tensor)
{
    const cvy_view span = {.dims = 1, .size = {cvy_view_span(&tensor->view)}, .stride = {1}};
    const int64_t gaps = span.size[0] - cvy_view_elements(&tensor->view);
    if (gaps <= 0)
        return 0;
    const bit_test poisoned = {tensor, all_bits(tensor->dtype), all_bits(tensor->dtype)};
    return gaps - (int64_t)(cvy_scan(pool, &span, count_passing, &poisoned) -
                            cvy_scan(pool, &tensor->view, count_passing, &poisoned));
}

typedef struct {
    const cvy_host_tensor *tensor;
    _Atomic uint32_t *bits; /* magnitudes are ordered as their bits are */
} peak_search;

static uint64_t raise_peak(const void *argument, const cvy_run_of *run)
{
    const peak_search *search = argument;
    const convoy_dtype dtype = search->tensor->dtype;
    const uint32_t mask = all_bits(dtype) >> 1, infinity = infinity_bits(dtype);
    uint32_t peak = 0;
    for (int64_t i = 0; i < run->count; i++) {
        const uint32_t bits = bits_at(search->tensor, run->offset + i * run->step) & mask;
        peak = bits > peak && bits < infinity ? bits : peak;
    }
    uint32_t seen = *search->bits;
    while (seen < peak && !atomic_compare_exchange_weak(search->bits, &seen, peak)) {
    }
    return 0;
}

double cvy_peak(const cvy_pool *pool, const cvy_host_tensor *tensor)
{
    _Atomic uint32_t bits = 0;
    cvy_scan(pool, &tensor->view, raise_peak, &(peak_search){tensor, &bits});
    const uint16_t half = (uint16_t)bits;
    return tensor->dtype == CONVOY_F32 ? cvy_bits_float(bits) : cvy_load(&half, tensor->dtype, 0);
}

static uint64_t hash_run(const void *argument, const cvy_run_of *run)
{
    const cvy_host_tensor *tensor = argument;
    const uint32_t mask = all_bits(tensor->dtype) >> 1, infinity = infinity_bits(tensor->dtype);
    uint64_t sum = 0;
    for (int64_t i = 0; i < run->count; i++) {
        const int64_t offset = run->offset + i * run->step;
        const uint32_t bits = bits_at(tensor, offset);
        sum += cvy_mix((uint64_t)offset << 32 | ((bits & mask) > infinity ? mask : bits));
    }
    return sum;
}

uint64_t cvy_digest(const cvy_pool *pool, const cvy_host_tensor *tensor)
{
    return cvy_scan(pool, &tensor->view, hash_run, tensor);
}
