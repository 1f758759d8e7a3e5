/* Bytes and bf16, by AMX. Tiles 0 to 3 hold 2 x 2 blocks of sums, 4 and 5 hold x, and 6 and 7 the
 * weights. Each has 16 rows of 16 words. */
#include "cpu/dot/instructions.h"

#if defined(CVY_DOT_512)
#include "cpu/dot/kernel.h"
#include "cpu/simd/vector.h"

enum { SIDE = 16, ROW_BYTES = SIDE * CVY_DOT_WORD, SUMS_PITCH = CVY_DOT_PANEL * CVY_DOT_WORD };

/* Other libraries share a caller's threads, so each task configures the tiles anew. */
static void begin(void)
{
    static const struct {
        uint8_t palette, start_row, reserved[14];
        uint16_t row_bytes[16];
        uint8_t rows[16];
    } config = {.palette = 1,
                .row_bytes = {64, 64, 64, 64, 64, 64, 64, 64},
                .rows = {16, 16, 16, 16, 16, 16, 16, 16}};
    LDTILECFG(config);
}

static void end(void)
{
    TILERELEASE();
}

/* A tile's rows are evenly spaced, so it ends with a row of the image. The rows that it holds
 * beyond that give sums which the next tile overwrites. */
static int end_of_tile(const cvy_dot_job *job, int first)
{
    int next = first + 1;
    while (next < job->count && next < first + SIDE &&
           job->pixels[next] == job->pixels[next - 1] + job->pixel_bytes)
        next++;
    return next;
}

#define MULTIPLY(wanted, sum, x, w)                                                                \
    do {                                                                                           \
        if ((wanted) && bf16)                                                                      \
            TDPBF16PS(sum, x, w);                                                                  \
        else if (wanted)                                                                           \
            TDPBUSD(sum, x, w);                                                                    \
    } while (0)

/* The tiles of pixels that start at `first` and, unless that is the job's end, at `second`. */
CVY_INLINE void block(const cvy_dot_job *job, int first, int second, const bool bf16)
{
    const bool tall = second < job->count, wide = job->vectors == 2;
    const char *const upper = job->x + job->pixels[first];
    const char *const lower = job->x + job->pixels[second];
    const int64_t w_pitch = (int64_t)job->vectors * ROW_BYTES;
    TILELOADD(0, job->start, 0);
    TILELOADD(2, job->start, 0);
    if (wide) {
        TILELOADD(1, job->start + SIDE, 0);
        TILELOADD(3, job->start + SIDE, 0);
    }
    for (int64_t s = 0; s < job->step_count; s += SIDE) {
        TILELOADD(4, upper + job->steps[s], job->pixel_bytes);
        TILELOADD(6, job->w + s * w_pitch, w_pitch);
        MULTIPLY(true, 0, 4, 6);
        if (wide)
            TILELOADD(7, job->w + s * w_pitch + ROW_BYTES, w_pitch);
        MULTIPLY(wide, 1, 4, 7);
        if (tall)
            TILELOADD(5, lower + job->steps[s], job->pixel_bytes);
        MULTIPLY(tall, 2, 5, 6);
        MULTIPLY(tall && wide, 3, 5, 7);
    }
    TILESTORED(0, job->sums + (int64_t)first * CVY_DOT_PANEL, SUMS_PITCH);
    if (wide)
        TILESTORED(1, job->sums + (int64_t)first * CVY_DOT_PANEL + SIDE, SUMS_PITCH);
    if (tall)
        TILESTORED(2, job->sums + (int64_t)second * CVY_DOT_PANEL, SUMS_PITCH);
    if (tall && wide)
        TILESTORED(3, job->sums + (int64_t)second * CVY_DOT_PANEL + SIDE, SUMS_PITCH);
}

CVY_INLINE void blocks(const cvy_dot_job *job, const bool bf16)
{
    for (int first = 0; first < job->count;) {
        const int second = end_of_tile(job, first);
        block(job, first, second, bf16);
        first = end_of_tile(job, second);
    }
}

static void dense_int8(cvy_dot_job *job)
{
    blocks(job, false);
}

static void dense_bf16(cvy_dot_job *job)
{
    blocks(job, true);
}

/* A product of two tiles takes 16 clocks for 16 steps of 16 pixels. The loads are taken to halve
 * that rate. */
#define AMX                                                                                        \
    .untried = true, .lanes = SIDE, .vectors = 2, .rows = 2 * SIDE, .strip = 4 * SIDE,             \
    .depth = SIDE, .cycles = 2.0 / SIDE, .enable = REQUEST_TILES, .begin = begin, .end = end

const cvy_dot_kernel cvy_dot_amx_int8 = {.name = "amx_int8",
                                         .operands = CVY_DOT_BYTES,
                                         .features = CVY_AMX_INT8,
                                         .dense = dense_int8,
                                         AMX};

const cvy_dot_kernel cvy_dot_amx_bf16 = {.name = "amx_bf16",
                                         .operands = CVY_DOT_BF16,
                                         .features = CVY_AMX_BF16,
                                         .dense = dense_bf16,
                                         AMX};
#endif
