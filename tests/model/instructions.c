/* The dot-product instructions, a lane at a time. */
#include "tests/model/instructions.h"

#include <math.h>

#include "core/element.h"
#include "tests/test.h"

enum { TILES = 8, MOST_ROWS = 16, MOST_WORDS = 16 };

typedef union {
    uint8_t u8[4];
    int8_t s8[4];
    int16_t s16[2];
    uint16_t bf16[2];
    uint32_t bits;
    float f32;
} word;

static struct {
    int rows, words;
    word data[MOST_ROWS][MOST_WORDS];
} tiles[TILES];

bool model_permits_tiles = true, model_tiles_are_configured;
static bool tiles_were_granted;

static float flush(float value)
{
    return fpclassify(value) == FP_SUBNORMAL ? copysignf(0, value) : value;
}

static float add_product(float sum, uint16_t x, uint16_t w)
{
    return flush(fmaf(flush(cvy_from_bf16(x)), flush(cvy_from_bf16(w)), flush(sum)));
}

/* vdpbf16ps takes the odd pair first. */
static word dot(model_product product, word sum, word x, word w)
{
    if (product == MODEL_BF16)
        sum.f32 = add_product(add_product(sum.f32, x.bf16[1], w.bf16[1]), x.bf16[0], w.bf16[0]);
    else if (product == MODEL_S16)
        sum.bits += (uint32_t)(x.s16[0] * w.s16[0]) + (uint32_t)(x.s16[1] * w.s16[1]);
    else
        sum.bits += (uint32_t)(x.u8[0] * w.s8[0] + x.u8[1] * w.s8[1] + x.u8[2] * w.s8[2] +
                               x.u8[3] * w.s8[3]);
    return sum;
}

void model_dot(model_product product, void *sum, const void *x, const void *w, int lanes)
{
    for (size_t at = 0; at < lanes * sizeof(word); at += sizeof(word)) {
        word s, a, b;
        memcpy(&s, (char *)sum + at, sizeof s);
        memcpy(&a, (const char *)x + at, sizeof a);
        memcpy(&b, (const char *)w + at, sizeof b);
        s = dot(product, s, a, b);
        memcpy((char *)sum + at, &s, sizeof s);
    }
}

void model_repeat_piece(void *to, const char *from)
{
    for (size_t at = 0; at < 64; at += 16)
        memcpy((char *)to + at, from, 16);
}

void model_words_of_lines(void *words, const char *a, const char *b, const char *c, int skipped)
{
    for (size_t i = 0; i < 64; i++) {
        const size_t at = (i + skipped * sizeof(word)) % 64;
        memcpy((char *)words + i * sizeof(word), (const char[]){a[at], b[at], c[at], c[at]},
               sizeof(word));
    }
}

bool model_request_tiles(void)
{
    tiles_were_granted |= model_permits_tiles;
    return model_permits_tiles;
}

/* Palette 1, a 16-bit width in bytes for each tile from byte 16, and its rows from byte 48. */
void model_configure_tiles(const void *config)
{
    const uint8_t *bytes = config;
    uint8_t expected[64] = {1};
    assert_true(tiles_were_granted);
    memset(tiles, 0, sizeof tiles);
    for (int t = 0; t < TILES; t++) {
        const int width = expected[16 + 2 * t] = bytes[16 + 2 * t];
        tiles[t].rows = expected[48 + t] = bytes[48 + t];
        tiles[t].words = width / (int)sizeof(word);
        assert_true(width % sizeof(word) == 0 && tiles[t].words <= MOST_WORDS);
        assert_true(tiles[t].rows <= MOST_ROWS && (tiles[t].rows == 0) == (width == 0));
    }
    assert_memory_equal(bytes, expected, sizeof expected);
    model_tiles_are_configured = true;
}

void model_release_tiles(void)
{
    model_tiles_are_configured = false;
}

void model_load_tile(int tile, const void *from, int64_t stride)
{
    assert_true(model_tiles_are_configured && tiles[tile].rows > 0);
    for (int row = 0; row < tiles[tile].rows; row++)
        memcpy(tiles[tile].data[row], (const char *)from + row * stride,
               tiles[tile].words * sizeof(word));
}

void model_store_tile(int tile, void *to, int64_t stride)
{
    assert_true(model_tiles_are_configured && tiles[tile].rows > 0);
    for (int row = 0; row < tiles[tile].rows; row++)
        memcpy((char *)to + row * stride, tiles[tile].data[row], tiles[tile].words * sizeof(word));
}

/* In bf16 the even and the odd products are summed apart, from zero. */
static word tile_dot(model_product product, word sum, const word *row, int w, int column)
{
    float halves[2] = {0, 0};
    for (int k = 0; k < tiles[w].rows; k++) {
        const word weight = tiles[w].data[k][column];
        if (product != MODEL_BF16)
            sum = dot(product, sum, row[k], weight);
        for (int half = 0; half < 2 && product == MODEL_BF16; half++)
            halves[half] = add_product(halves[half], row[k].bf16[half], weight.bf16[half]);
    }
    if (product == MODEL_BF16)
        sum.f32 = flush(flush(sum.f32) + flush(halves[0] + halves[1]));
    return sum;
}

void model_multiply_tiles(model_product product, int sum, int x, int w)
{
    assert_true(model_tiles_are_configured && sum != x && sum != w && x != w);
    assert_true(tiles[sum].rows == tiles[x].rows && tiles[sum].words == tiles[w].words &&
                tiles[x].words == tiles[w].rows);
    for (int row = 0; row < tiles[sum].rows; row++)
        for (int column = 0; column < tiles[sum].words; column++)
            tiles[sum].data[row][column] =
                tile_dot(product, tiles[sum].data[row][column], tiles[x].data[row], w, column);
}
