/* A digest of host memory at the speed of reading it, by which a caller notices changed weights.
 *
 * Each block is hashed by NH, UMAC's hash: two different blocks agree under about one key in 2^32,
 * and the order of their words matters. The blocks' hashes are mixed with their positions and
 * summed, so threads may take them in any order. */
#include <stdatomic.h>
#include <string.h>

#include "core/arith.h"
#include "core/mix.h"
#include "cpu/parallel.h"
#include "dispatch/api.h"
#include "dispatch/context.h"

enum {
    LINE_BYTES = 64,
    BLOCK_BYTES = 256,
    BLOCK_WORDS = BLOCK_BYTES / 4,
    /* The hardware prefetches within a page, so a core reads faster from several at once. */
    STREAMS = 8,
    BLOCKS_AHEAD = 2,
    TASK_BLOCKS = 1024
};

typedef struct digest_job {
    const unsigned char *data;
    int64_t blocks; /* whole ones */
    uint32_t key[BLOCK_WORDS];
    _Atomic uint64_t sum;
} digest_job;

static inline uint64_t mix(uint64_t z)
{
    return cvy_mix(z + CVY_MIX_STEP);
}

static inline uint32_t keyed_word(const digest_job *job, const unsigned char *block, size_t i)
{
    uint32_t word;
    memcpy(&word, block + i * sizeof word, sizeof word);
    return word + job->key[i];
}

static inline uint64_t hash_block(const digest_job *job, const unsigned char *block,
                                  int64_t position)
{
    uint64_t sum = mix((uint64_t)position);
    for (size_t i = 0; i < BLOCK_WORDS / 2; i++)
        sum += (uint64_t)keyed_word(job, block, i) * keyed_word(job, block, i + BLOCK_WORDS / 2);
    return mix(sum);
}

static void hash_task(void *argument, int64_t task, int worker)
{
    (void)worker;
    digest_job *job = argument;
    const int64_t first = task * TASK_BLOCKS, end = cvy_min(first + TASK_BLOCKS, job->blocks);
    const int64_t length = cvy_ceil_div(end - first, STREAMS);
    uint64_t sum = 0;
    for (int64_t step = 0; step < length; step++)
        for (int64_t b = first + step; b < end; b += length) {
            const int64_t ahead = cvy_min(b + BLOCKS_AHEAD, job->blocks - 1);
            for (int at = 0; at < BLOCK_BYTES; at += LINE_BYTES)
                __builtin_prefetch(job->data + ahead * BLOCK_BYTES + at, 0, 2);
            sum += hash_block(job, job->data + b * BLOCK_BYTES, b);
        }
    atomic_fetch_add_explicit(&job->sum, sum, memory_order_relaxed);
}

convoy_status convoy_digest(convoy_context *context, const void *data, size_t bytes,
                            uint64_t *digest)
{
    CVY_REQUIRE(context);
    CVY_REQUIRE(data);
    CVY_REQUIRE(digest);
    digest_job job = {.data = data, .blocks = (int64_t)(bytes / BLOCK_BYTES), .sum = mix(bytes)};
    for (int i = 0; i < BLOCK_WORDS; i++)
        job.key[i] = (uint32_t)mix((uint64_t)i);

    const cvy_pool *pool = &context->cpu.pool;
    cvy_parallel_for(pool, pool->threads, cvy_ceil_div(job.blocks, TASK_BLOCKS), hash_task, &job);

    unsigned char rest[BLOCK_BYTES] = {0};
    memcpy(rest, job.data + job.blocks * BLOCK_BYTES, bytes % BLOCK_BYTES);
    *digest = job.sum + hash_block(&job, rest, job.blocks);
    return CONVOY_OK;
}
