/* Finds which elements lie together in a tensor, and lays stages out to match. */
#include "gpu/gemm/stage.h"

#include <math.h>

#include "core/arith.h"
#include "gpu/occupancy.h"

/* The offsets of pixels, innermost first, and then those of digits. */
enum { PIXEL_AXES = CVY_AXES + 1, ALL_AXES = PIXEL_AXES + CVY_DIGITS, LINE_BYTES = 128 };

typedef struct lattice {
    struct {
        int64_t count, offset;
        bool checked;
    } axis[ALL_AXES];
    int64_t others; /* bits of the remaining offsets */
} lattice;

static lattice lattice_of(const cvy_product *p, const cvy_side *side, const cvy_offsets *o)
{
    lattice l = {.others = o->origin | o->group};
    for (int a = 0; a < CVY_AXES; a++) {
        l.axis[CVY_W - a].count = p->grid[a].value;
        l.axis[CVY_W - a].offset = o->pixel[a];
        l.axis[CVY_W - a].checked = side->bound[a].low != 0;
        l.others |= o->axis[a];
    }
    l.axis[CVY_AXES].count = p->pixels / p->grid[0].value / p->grid[1].value / p->grid[2].value;
    l.axis[CVY_AXES].offset = o->image;
    for (int i = 0; i < CVY_DIGITS; i++) {
        l.axis[PIXEL_AXES + i].count = side->radix[i].value;
        l.axis[PIXEL_AXES + i].offset = o->digit[i];
        l.axis[PIXEL_AXES + i].checked = side->word[i] != 0;
    }
    return l;
}

/* Whether each `length` neighbours along axes [first, end) lie `spacing` apart, stand or fall
 * together, and start at a multiple of the elements that they span. */
static bool forms_pieces(lattice l, int first, int end, int length, int spacing)
{
    int64_t run = 1;
    for (int i = first; i < end && (run & (length - 1)) != 0; i++) {
        if (l.axis[i].count == 1)
            continue;
        if (l.axis[i].offset != run * spacing || l.axis[i].checked)
            return false;
        run *= l.axis[i].count;
        l.axis[i].offset = 0;
    }
    for (int i = 0; i < ALL_AXES; i++)
        l.others |= l.axis[i].offset;
    return (run & (length - 1)) == 0 && (l.others & (length * spacing - 1)) == 0;
}

static bool allows(lattice l, cvy_rows rows, int elements)
{
    if (rows == CVY_PIXEL_ROWS)
        return forms_pieces(l, PIXEL_AXES, ALL_AXES, elements, 1);
    if (rows == CVY_INDEX_ROWS)
        return forms_pieces(l, 0, PIXEL_AXES, elements, 1);
    if (elements < 2 || l.axis[PIXEL_AXES].count != 2 || l.axis[PIXEL_AXES].offset != 1 ||
        l.axis[PIXEL_AXES].checked)
        return false;
    l.axis[PIXEL_AXES].offset = 0;
    return forms_pieces(l, 0, PIXEL_AXES, elements / 2, 2);
}

/* The lines that `length` neighbours along axes [first, end) touch on average. */
static double lines_of(const lattice *l, int first, int end, double length, int element_bytes)
{
    double lines = 1, span = 0;
    for (int i = first; i < end && length > 1; i++) {
        const double count = fmin((double)l->axis[i].count, length);
        const double gap = (double)l->axis[i].offset * element_bytes;
        if (gap < span + LINE_BYTES)
            span += (count - 1) * gap;
        else
            lines *= count;
        length /= count;
    }
    return lines * (1 + span / LINE_BYTES);
}

static int row_bytes(cvy_rows rows, int element_bytes)
{
    return rows == CVY_PIXEL_ROWS
               ? CVY_CHUNK_BYTES
               : CVY_TILE_PIXELS * element_bytes * (rows == CVY_PAIR_ROWS ? 2 : 1);
}

/* Infinitely many lines where the tensor has no such rows. */
static cvy_access access_by(const lattice *l, cvy_rows rows, int element_bytes)
{
    cvy_access a = {rows, CVY_WIDEST_PIECE, INFINITY};
    while (a.piece_bytes >= element_bytes && !allows(*l, rows, a.piece_bytes / element_bytes))
        a.piece_bytes /= 2;
    if (a.piece_bytes < element_bytes)
        return a;
    const int bytes = (int)cvy_min(row_bytes(rows, element_bytes), CVY_WARP * a.piece_bytes);
    const double length = (double)bytes / element_bytes / (rows == CVY_PAIR_ROWS ? 2 : 1);
    a.lines = (double)CVY_TILE_PIXELS * CVY_CHUNK_BYTES / bytes *
              (rows == CVY_PIXEL_ROWS ? lines_of(l, PIXEL_AXES, ALL_AXES, length, element_bytes)
                                      : lines_of(l, 0, PIXEL_AXES, length, element_bytes));
    return a;
}

/* A copy instruction costs about as much as three lines. */
static double effort(cvy_access a)
{
    return a.lines + 3.0 * CVY_TILE_PIXELS * CVY_CHUNK_BYTES / CVY_WARP / fmax(a.piece_bytes, 1);
}

cvy_accesses cvy_accesses_of(const cvy_product *p, bool residual)
{
    const int element_bytes = p->element_bytes;
    const lattice x = lattice_of(p, &p->k, &p->x), y = lattice_of(p, &p->n, &p->y);
    const lattice r = lattice_of(p, &p->n, residual ? &p->residual : &p->y);
    cvy_accesses best = {{.lines = INFINITY}, {.lines = INFINITY}, {.lines = INFINITY}};
    for (cvy_rows rows = CVY_PIXEL_ROWS; rows <= CVY_PAIR_ROWS; rows++) {
        const cvy_accesses a = {access_by(&x, rows, element_bytes),
                                access_by(&y, rows, element_bytes),
                                access_by(&r, rows, element_bytes)};
        if (rows != CVY_PAIR_ROWS && effort(a.x) < effort(best.x))
            best.x = a.x;
        if (effort(a.y) + effort(a.residual) < effort(best.y) + effort(best.residual)) {
            best.y = a.y;
            best.residual = a.residual;
        }
    }
    return best;
}

static cvy_stage_layout layout_of(cvy_access a, const void *tensor, int element_bytes)
{
    const int bytes = row_bytes(a.rows, element_bytes), pitch = CVY_ROW_PITCH(bytes);
    const int indices = a.rows == CVY_PAIR_ROWS ? 2 : 1; /* of a row of pixels */
    const int piece = 1 << __builtin_ctzll((uintptr_t)tensor | (uintptr_t)a.piece_bytes);
    const int pieces = bytes / piece, lanes = (int)cvy_min(pieces, CVY_WARP);
    const int pass_rows = CVY_WARPGROUP_THREADS / pieces;
    const cvy_deal along = {pieces - 1, 0, piece / element_bytes / indices};
    const cvy_deal across = {lanes - 1, indices, pass_rows * indices};
    return (cvy_stage_layout){
        .rows = a.rows,
        .piece_bytes = piece,
        .piece_shift = __builtin_ctz((unsigned)pieces),
        .lanes = lanes,
        .pass_bytes = pass_rows * pitch,
        .pixel = a.rows == CVY_PIXEL_ROWS ? across : along,
        .index = a.rows == CVY_PIXEL_ROWS ? along : across,
        .address = {pieces - 1, pitch, piece},
        .pass_items = pass_rows * indices,
    };
}

void cvy_lay_stages(cvy_product_run *run, cvy_accesses accesses)
{
    const int element_bytes = run->product.element_bytes;
    const uintptr_t outputs = (uintptr_t)run->y | (uintptr_t)run->epilogue.residual;
    if (accesses.y.rows == CVY_PAIR_ROWS && outputs % (2 * (uintptr_t)element_bytes) != 0)
        accesses.y = accesses.residual = (cvy_access){CVY_INDEX_ROWS, element_bytes, 0};
    run->x_stage = layout_of(accesses.x, run->x, element_bytes);
    run->y_stage = layout_of(accesses.y, run->y, element_bytes);
    run->residual_stage = layout_of(accesses.residual, run->epilogue.residual, element_bytes);
}

bool cvy_lay_matrix(const cvy_side *side, const cvy_offsets *o, cvy_stage_layout *stage)
{
    if (side->guards != 2 * CVY_PRESENT)
        return false;
    if (stage->rows == CVY_PIXEL_ROWS)
        return stage->piece_bytes == CVY_WIDEST_PIECE;
    int inner = 1, digit = 0; /* a pass must step the outermost digit alone */
    while (inner * (int)side->radix[digit].value < side->count)
        inner *= (int)side->radix[digit++].value;
    stage->pass_offset =
        (int32_t)((uint32_t)(stage->pass_items / inner) * (uint32_t)o->digit[digit]);
    return stage->pass_items % inner == 0;
}
