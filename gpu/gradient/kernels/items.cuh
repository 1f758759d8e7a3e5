/* Where a producer's lanes load from. All boxes have one shape, so a block works out once what each
 * lane loads from a box and where that goes. A box then adds only an offset and its bounds. */
#ifndef CVY_GPU_GRADIENT_KERNELS_ITEMS_CUH
#define CVY_GPU_GRADIENT_KERNELS_ITEMS_CUH

#include "gpu/common/padding.cuh"
#include "gpu/gradient/kernels/block.cuh"

namespace gradient
{

/* Four coordinates of 16 bits each, the innermost axis's lowest. An addition compares two at once:
 * a field's top bit tells the outcome. */
struct fields {
    uint32_t inner, outer;
};

constexpr uint32_t TOP = 0x8000, TOPS = TOP << 16 | TOP, NO_ROW = 0xffff;
static_assert(2 * CVY_DW_MOST_SPAN <= TOP, "");

CVY_DEVICE fields fields_of(const int (&value)[AXES])
{
    return {(uint32_t)(value[2] << 16 | value[3]), (uint32_t)(value[0] << 16 | value[1])};
}

/* A pixel, or a pair of them. */
struct alignas(CVY_DW_ITEM_BYTES) item {
    fields at;       /* from the box's origin */
    uint32_t offset; /* likewise */
    uint32_t rows;   /* two places in a stage, swizzled, in units of 16 bytes */
};

CVY_DEVICE item *items_of(const cvy_dw_operand &of)
{
    return (item *)(&shared_control() + 1) + of.first_item;
}

/* A pair starts at an even pixel. */
CVY_DEVICE bool starts_early(const cvy_dw_operand &of, int origin)
{
    return of.loader == CVY_DW_BY_PAIRS && origin & 1;
}

/* Half of the lanes store a pair's second pixel first, which spreads them over the banks. */
CVY_DEVICE bool swaps_pair(int lane)
{
    return lane & 4;
}

/* By all producers, once the block is set up; a barrier must follow. */
CVY_DEVICE void list_items(const cvy_dw_product_run &p, int operand, int thread, int threads)
{
    const cvy_dw_operand &of = p.operand[operand];
    const bool pairs = of.loader == CVY_DW_BY_PAIRS;
    const int early = starts_early(of, shared_control().origin[operand][INNER]);
    for (int i = thread; i < of.runs * UNIT; i += threads) {
        int line = i, at[AXES];
        const int column = cvy_take(line, of.line_items) << pairs;
        const auto row_of = [&](int pixel) {
            const int count = of.rows[INNER].value, copy = cvy_take(pixel, of.copies);
            at[INNER] = pixel * of.step[INNER] + copy * of.copy_step;
            const uint32_t row = copy * of.copy_bytes + (line * count + pixel) * row_bytes(of);
            return pixel < count && line < of.lines ? swizzled(of, of.start + row) / 16 : NO_ROW;
        };
        uint32_t rows = column < early ? NO_ROW : row_of(column - early);
        if (pairs) {
            const uint32_t second = row_of(column + 1 - early);
            rows = swaps_pair(i) ? rows << 16 | second : second << 16 | rows;
            at[INNER] = column;
        }
        uint32_t offset = at[INNER] * of.stride[INNER];
        int rest = line < of.lines ? line : 0; /* spare lanes load what others do */
        CVY_UNROLL
        for (int a = INNER - 1; a >= 0; a--) {
            at[a] = cvy_take(rest, of.rows[a]) * of.step[a];
            offset += at[a] * of.stride[a];
        }
        items_of(of)[i] = {fields_of(at), offset, rows};
    }
}

CVY_DEVICE void find_origin(const cvy_dw_product_run &p, int operand, int box, int (&origin)[AXES])
{
    CVY_UNROLL
    for (int a = INNER; a >= 0; a--)
        origin[a] = shared_control().origin[operand][a] +
                    (a ? cvy_take(box, p.walk.boxes[a]) : box) * p.operand[operand].advance[a];
}

/* One box of one operand. An item lies within the tensor where every field of at + before and of
 * after - at has its top bit. */
struct bounds {
    fields before, after;
    uint32_t offset;

    CVY_DEVICE static bounds of_box(const cvy_dw_product_run &p, int operand, int box)
    {
        const cvy_dw_operand &of = p.operand[operand];
        int origin[AXES], before[AXES], after[AXES];
        find_origin(p, operand, box, origin);
        origin[INNER] -= starts_early(of, origin[INNER]);
        uint32_t offset = 0;
        CVY_UNROLL
        for (int a = 0; a < AXES; a++) {
            before[a] = TOP + max(min(origin[a], 0), -(int)TOP);
            after[a] = TOP + max(min(of.size[a] - 1 - origin[a], (int)TOP - 1), -1);
            offset += origin[a] * of.stride[a];
        }
        return {fields_of(before), fields_of(after), offset};
    }

    CVY_DEVICE void keep(int warp, int place) const
    {
        shared_control().limits[warp][place] = {before.inner, before.outer, after.inner,
                                                after.outer};
        shared_control().offsets[warp][place] = offset;
    }

    CVY_DEVICE static bounds kept(int warp, int place)
    {
        const uint4 limits = shared_control().limits[warp][place];
        return {{limits.x, limits.y}, {limits.z, limits.w}, shared_control().offsets[warp][place]};
    }

    /* `ignored` has the top bits of fields that do not count. */
    CVY_DEVICE bool hold(const fields &at, uint32_t ignored = 0) const
    {
        const uint32_t inner = ((at.inner + before.inner) & (after.inner - at.inner)) | ignored;
        return (inner & (at.outer + before.outer) & (after.outer - at.outer) & TOPS) == TOPS;
    }

    /* A bit for each of the 32 pixels from an item on that lies within the tensor. */
    CVY_DEVICE uint32_t taps_within(const fields &at) const
    {
        const int first = max((int)TOP - (int)((at.inner + before.inner) & 0xffff), 0);
        const int end = max((int)((after.inner - at.inner) & 0xffff) - (int)TOP + 1, 0);
        const auto below = [](int bit) { return __funnelshift_lc(~0u, 0, bit); };
        return hold(at, TOP) ? below(end) & ~below(first) : 0;
    }
};

constexpr uint32_t NOWHERE = ~0u;

/* The offset of an item in padding other than zeros. */
static __device__ __noinline__ uint32_t mapped_offset(const cvy_dw_product_run &p, int box,
                                                      fields at)
{
    const cvy_dw_operand &of = p.operand[B];
    const uint32_t within[AXES] = {at.outer >> 16, at.outer & 0xffff, at.inner >> 16,
                                   at.inner & 0xffff};
    int origin[AXES];
    find_origin(p, B, box, origin);
    uint32_t offset = 0;
    CVY_UNROLL
    for (int a = 0; a < AXES; a++) {
        const uint32_t i = cvy_padded_source(origin[a] + (int)within[a], of.size[a], of.pad_mode);
        if (i >= (uint32_t)of.size[a])
            return NOWHERE;
        offset += i * of.stride[a];
    }
    return offset;
}

} // namespace gradient

#endif
