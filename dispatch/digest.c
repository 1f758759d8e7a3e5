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
    CHUNK_BLOCKS = 1024
};

typedef struct digest_job {
    int32_t count;
    const void *const *data;
    const size_t *bytes;
    int64_t tasks;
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

/* The blocks of a buffer from `first` to before `end`. Its block 0 has the position `origin`. */
static uint64_t hash_chunk(const digest_job *job, const unsigned char *data, int64_t first,
                           int64_t end, int64_t origin)
{
    const int64_t length = cvy_ceil_div(end - first, STREAMS);
    uint64_t sum = 0;
    for (int64_t step = 0; step < length; step++)
        for (int64_t b = first + step; b < end; b += length) {
            const int64_t ahead = cvy_min(b + BLOCKS_AHEAD, end - 1);
            for (int at = 0; at < BLOCK_BYTES; at += LINE_BYTES)
                __builtin_prefetch(data + ahead * BLOCK_BYTES + at, 0, 2);
            sum += hash_block(job, data + b * BLOCK_BYTES, origin + b);
        }
    return sum;
}

/* The bytes after a buffer's whole blocks, and its size. */
static uint64_t hash_end(const digest_job *job, const unsigned char *data, size_t bytes,
                         int64_t position)
{
    unsigned char rest[BLOCK_BYTES] = {0};
    memcpy(rest, data + bytes - bytes % BLOCK_BYTES, bytes % BLOCK_BYTES);
    return mix(hash_block(job, rest, position) + bytes);
}

/* The tasks take the chunks of all buffers in turn. A buffer's last chunk may have no block. */
static void hash_task(void *argument, int64_t task, int worker)
{
    (void)worker;
    digest_job *job = argument;
    uint64_t sum = 0;
    int64_t turn = 0, origin = 0;
    for (int32_t i = 0; i < job->count; i++) {
        const int64_t blocks = (int64_t)(job->bytes[i] / BLOCK_BYTES);
        for (int64_t first = 0; first <= blocks; first += CHUNK_BLOCKS) {
            if (turn++ % job->tasks != task)
                continue;
            const int64_t end = cvy_min(first + CHUNK_BLOCKS, blocks);
            sum += hash_chunk(job, job->data[i], first, end, origin);
            if (first + CHUNK_BLOCKS > blocks)
                sum += hash_end(job, job->data[i], job->bytes[i], origin + blocks);
        }
        origin += blocks + 1;
    }
    atomic_fetch_add_explicit(&job->sum, sum, memory_order_relaxed);
}

convoy_status convoy_digest_all(convoy_context *context, int32_t count, const void *const *data,
                                const size_t *bytes, uint64_t *digest)
{
    CVY_REQUIRE(context);
    CVY_REQUIRE(data);
    CVY_REQUIRE(bytes);
    CVY_REQUIRE(digest);
    size_t total = 0;
    for (int32_t i = 0; i < count; i++) {
        CVY_REQUIRE(data[i]);
        total += bytes[i];
    }
    const cvy_pool *pool = &context->cpu.pool;
    const int64_t chunks = (int64_t)(total / BLOCK_BYTES / CHUNK_BLOCKS) + 1;
    digest_job job = {
        .count = count, .data = data, .bytes = bytes, .tasks = cvy_min(pool->threads, chunks)};
    for (int i = 0; i < BLOCK_WORDS; i++)
        job.key[i] = (uint32_t)mix((uint64_t)i);
    cvy_parallel_for(pool, pool->threads, job.tasks, hash_task, &job);
    *digest = job.sum;
    return CONVOY_OK;
}

convoy_status convoy_digest(convoy_context *context, const void *data, size_t bytes,
                            uint64_t *digest)
{
    CVY_REQUIRE(data);
    return convoy_digest_all(context, 1, &data, &bytes, digest);
}
