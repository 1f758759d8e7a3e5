/* cpu/dot/pool.h, for each instruction set. */
#include "cpu/dot/pool.h"

#include "cpu/simd/bytes.h"

static void maximum(const cvy_dot_job *given, int channels, int32_t zero)
{
    const cvy_dot_job job = *given;
    for (int64_t i = 0; i < job.count; i++)
        for (int c = 0; c < channels; c += VEC_BYTES) {
            const char *x = job.x + job.pixels[i] + c;
            bvec largest = {0};
            for (int64_t s = 0; s < job.step_count; s++)
                largest = bytes_max(largest, bytes_load(x + job.steps[s]));
            CVY_UNROLL
            for (int k = 0; k < VEC_BYTES; k += VEC_LANES)
                bytes_store(job.sums + i * CVY_DOT_PANEL + c + k,
                            (bvec)((ivec)bytes_widen((const char *)&largest + k) - zero));
        }
}

static void average(const cvy_dot_job *given, int channels, int32_t zero, const float *divisors)
{
    const cvy_dot_job job = *given;
    for (int64_t i = 0; i < job.count; i++)
        for (int c = 0; c < channels; c += VEC_LANES) {
            const char *x = job.x + job.pixels[i] + c;
            ivec sum = (ivec){0} - (int32_t)(zero * job.step_count);
            for (int64_t s = 0; s < job.step_count; s++)
                sum += (ivec)bytes_widen(x + job.steps[s]);
            bytes_store(job.sums + i * CVY_DOT_PANEL + c,
                        (bvec)(__builtin_convertvector(sum, vec) / divisors[i]));
        }
}

static void copy(const cvy_dot_job *given, int channels)
{
    const cvy_dot_job job = *given;
    for (int64_t i = 0; i < job.count; i++)
        for (int c = 0; c < channels; c += VEC_LANES)
            bytes_store(job.sums + i * CVY_DOT_PANEL + c,
                        bytes_load(job.x + job.pixels[i] + c * sizeof(float)));
}

const cvy_dot_pool_ops CVY_ISA_NAME(cvy_dot_pools) = {maximum, average, copy};
