/* The microkernel of dense weight gradients: broadcasts of the field times vectors of the walked
 * tensor. Compiled once for each instruction set. */
#include "cpu/gradient/product.h"

#include "cpu/simd/lanes.h"

enum {
    LINE = CVY_GRADIENT_LINE,
    LINE_VECTORS = LINE / VEC_LANES,
    MOST_LINES = VEC_LANES == 16 ? 4 : 1,
    MOST_SUMS = VEC_REGISTERS * 3 / 4,
    MOST_ROWS = 12,
};

typedef struct {
    const float *field, *walked;
    const int32_t *offsets;
    const char *const *fetch;
    float *sums;
    int64_t walked_line, depth, fetches;
    bool first;
} tile;

CVY_INLINE void add_term(vec *sum, const float *field, const float *walked, int64_t walked_line,
                         int rows, int vectors)
{
    vec b[MOST_LINES * LINE_VECTORS];
    CVY_UNROLL
    for (int v = 0; v < vectors; v++)
        b[v] = vec_load(walked + v / LINE_VECTORS * walked_line + v % LINE_VECTORS * VEC_LANES);
    CVY_UNROLL
    for (int row = 0; row < rows; row++) {
        const vec a = vec_splat(field[row]);
        CVY_UNROLL
        for (int v = 0; v < vectors; v++)
            sum[row * vectors + v] = vec_accumulate(sum[row * vectors + v], a, b[v]);
    }
}

/* A fetch goes with every second term at most, which is as fast as memory answers. */
CVY_INLINE void multiply_tile(const tile *t, int rows, int lines)
{
    const int vectors = lines * LINE_VECTORS;
    const float *field = t->field, *walked = t->walked;
    const int32_t *offset = t->offsets, *const end = offset + t->depth;
    const int64_t walked_line = t->walked_line;
    float *sums = t->sums;
    vec sum[MOST_SUMS];
    CVY_UNROLL
    for (int i = 0; i < rows * vectors; i++) {
        sum[i] = vec_zero();
        if (i % LINE_VECTORS == 0)
            vec_prefetch(sums + i * VEC_LANES);
    }
    for (const char *const *fetch = t->fetch, *const *last = fetch + t->fetches; fetch < last;
         fetch++, offset += 2, walked += 2 * LINE) {
        vec_prefetch_l2(*fetch);
        add_term(sum, field + offset[0], walked, walked_line, rows, vectors);
        add_term(sum, field + offset[1], walked + LINE, walked_line, rows, vectors);
    }
    for (; offset < end; offset++, walked += LINE)
        add_term(sum, field + *offset, walked, walked_line, rows, vectors);
    if (!t->first) {
        CVY_UNROLL
        for (int i = 0; i < rows * vectors; i++)
            sum[i] += vec_load(sums + i * VEC_LANES);
    }
    CVY_UNROLL
    for (int i = 0; i < rows * vectors; i++)
        vec_store(sums + i * VEC_LANES, sum[i]);
}

#define FITS(rows, lines) ((lines) <= MOST_LINES && (rows) * (lines)*LINE_VECTORS <= MOST_SUMS)
#define TILE(rows, lines)                                                                          \
    static void tile_##rows##_##lines(const tile *t)                                               \
    {                                                                                              \
        if (FITS(rows, lines))                                                                     \
            multiply_tile(t, rows, lines);                                                         \
    }
#define NAME(rows, lines) [(lines)-1][(rows)-1] = tile_##rows##_##lines,
#define TO_6(each, lines)                                                                          \
    each(1, lines) each(2, lines) each(3, lines) each(4, lines) each(5, lines) each(6, lines)
#define TO_8(each, lines) TO_6(each, lines) each(7, lines) each(8, lines)
#define TO_12(each, lines)                                                                         \
    TO_8(each, lines) each(9, lines) each(10, lines) each(11, lines) each(12, lines)
#define ALL(each) TO_12(each, 1) TO_12(each, 2) TO_8(each, 3) TO_6(each, 4)

ALL(TILE)
static void (*const tiles[4][MOST_ROWS])(const tile *) = {ALL(NAME)};

int64_t cvy_dw_register_tiles(int64_t rows, int lines)
{
    return cvy_parts((int)rows, (int)cvy_min(MOST_ROWS, MOST_SUMS / LINE_VECTORS / lines));
}

void cvy_dw_multiply(const cvy_dw_product *p, int64_t rows, int lines)
{
    cvy_fetch_list *list = p->fetch;
    tile t = {p->field,
              p->walked,
              p->offsets,
              .sums = p->sums,
              .walked_line = p->walked_line,
              .depth = p->depth,
              .first = p->first};
    for (int left = (int)cvy_dw_register_tiles(rows, lines); left > 0; left--) {
        const int taken = cvy_parts((int)rows, left);
        t.fetch = list->lines + list->next;
        t.fetches = cvy_min(cvy_min(p->fetches, p->depth / 2), list->count - list->next);
        list->next += t.fetches;
        tiles[lines - 1][taken - 1](&t);
        t.field += taken;
        t.sums += taken * lines * LINE;
        rows -= taken;
    }
}
