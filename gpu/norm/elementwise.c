/* Chooses and launches the kernel for an element-wise pass. */
#include "core/arith.h"
#include "gpu/norm/ops.h"

enum {
    WIDEST = 8,
    TILE_WIDTH = 4,
    SQUARE = 64, /* the side of a square tile */
    /* Below this, the cache gathers better than a mostly empty tile. */
    NARROWEST_TRANSPOSED = 12,
    /* A pass with fewer is as slow as one of its threads, so those take narrower vectors. */
    ENOUGH_THREADS = 1 << 15
};

typedef struct request {
    cvy_pass_target target;
    cvy_gpu_activation activation;
} request;

/* Moves x's innermost axis to place 1, if going through tiles pays. */
static bool arrange_transposing(cvy_nest *nest)
{
    cvy_nest_axis *axis = nest->axis;
    int inner = 0;
    for (int a = 1; a < nest->axes; a++)
        if (axis[a].stride[CVY_PASS_X] > 0 &&
            axis[a].stride[CVY_PASS_X] < axis[inner].stride[CVY_PASS_X])
            inner = a;
    if (inner == 0 || cvy_min(axis[0].size, axis[inner].size) < NARROWEST_TRANSPOSED)
        return false;
    const cvy_nest_axis moved = axis[inner];
    axis[inner] = axis[1];
    axis[1] = moved;
    return true;
}

/* Along axis 0, for the operands from `first` on. An f32 tensor fills a thread's words with four
 * elements, even where it repeats. */
static int width_of(const cvy_nest *nest, int first, int most)
{
    for (int o = first; o < CVY_PASS_OPERANDS; o++) {
        const cvy_pass_operand *operand = &nest->operand[o];
        if (nest->axis[0].stride[o] != 0 || o == CVY_PASS_Y)
            most = cvy_nest_width(nest, o, 0, most);
        else if (operand->data && o < CVY_PASS_SCALE && operand->dtype == CONVOY_F32)
            most = (int)cvy_min(most, WIDEST / 2);
    }
    return most;
}

/* Whether a thread that steps along this axis can keep one vector of scales and of biases. */
static bool keeps_factors(const cvy_nest *nest, int a)
{
    bool keeps = true;
    for (int o = CVY_PASS_SCALE; o <= CVY_PASS_BIAS; o++)
        keeps &= nest->axis[0].stride[o] == 0 || nest->axis[a].stride[o] == 0;
    return keeps;
}

/* Takes the outermost axis among those that divide most evenly among a thread's vectors. */
static void choose_step(int width, const cvy_nest *nest, cvy_elementwise_parameter *p)
{
    const int items = CVY_PASS_ITEMS(width);
    double fullest = 1.0 / items;
    p->step_axis = -1;
    p->step_size = 1;
    for (int a = nest->axes - 1; a >= 0; a--) {
        const int64_t size = p->space.axis[a].count.value;
        const double fullness = (double)size / (double)cvy_round_up(size, items);
        if (fullness > 1.05 * fullest && (width == 1 || keeps_factors(nest, a))) {
            fullest = fullness;
            p->step_axis = a;
            p->step_size = (int32_t)size;
        }
    }
    if (p->step_axis < 0)
        return;
    const int32_t part = (int32_t)cvy_ceil_div(p->step_size, items);
    p->space.count = p->space.count / p->step_size * part;
    p->space.axis[p->step_axis].count = cvy_divider_of(part);
    for (int o = 0; o < CVY_PASS_OPERANDS; o++)
        p->step[o] = (int32_t)(part * p->space.axis[p->step_axis].stride[o]);
}

static convoy_status launch_vectors(const cvy_nest *nest, const cvy_pass_target *target,
                                    cvy_elementwise_parameter *p)
{
    static const char *const names[] = {
        [1] = "pass.vectors1", [2] = "pass.vectors2", [4] = "pass.vectors4", [8] = "pass.vectors8"};
    int width = width_of(nest, CVY_PASS_X, WIDEST);
    while (width > 2 && cvy_nest_elements(nest) < ENOUGH_THREADS * width * CVY_PASS_ITEMS(width))
        width /= 2;
    cvy_nest_index(nest, width, 1, &p->space);
    choose_step(width, nest, p);
    return cvy_launch_pass(target, names[width], cvy_ceil_div(p->space.count, CVY_PASS_THREADS), p);
}

/* A tile's size along axis 0: the shape that needs the fewest tiles, and the square if in doubt. */
static int side_of(const cvy_nest *nest)
{
    int best = SQUARE;
    double fewest = INFINITY;
    for (int side = SQUARE / 2; side <= 2 * SQUARE; side *= 2) {
        const double tiles = (side == SQUARE ? 1 : 1.1) *
                             (double)cvy_ceil_div(nest->axis[0].size, side) *
                             (double)cvy_ceil_div(nest->axis[1].size, CVY_PASS_TILE / side);
        best = tiles < fewest ? side : best;
        fewest = fmin(fewest, tiles);
    }
    return best;
}

static convoy_status launch_tiles(const cvy_nest *nest, const cvy_pass_target *target,
                                  cvy_elementwise_parameter *p)
{
    const bool wide = cvy_nest_width(nest, CVY_PASS_X, 1, TILE_WIDTH) == TILE_WIDTH &&
                      width_of(nest, CVY_PASS_Y, TILE_WIDTH) == TILE_WIDTH &&
                      keeps_factors(nest, 1);
    const int side = wide ? side_of(nest) : SQUARE, sides[] = {side, CVY_PASS_TILE / side};
    const int items = CVY_PASS_TILE / (wide ? TILE_WIDTH : 1) / CVY_PASS_THREADS;
    cvy_nest_index(nest, sides[0], sides[1], &p->space);
    for (int a = 0; a < 2; a++) {
        p->size[a] = (int32_t)nest->axis[a].size;
        for (int o = 0; o < CVY_PASS_OPERANDS; o++)
            p->stride[a][o] = (int32_t)nest->axis[a].stride[o];
    }
    for (int o = 0; o < CVY_PASS_OPERANDS; o++)
        p->step[o] =
            (int32_t)(sides[o != CVY_PASS_X] / items * nest->axis[o != CVY_PASS_X].stride[o]);
    static const char *const names[] = {"pass.tiles4.32", "pass.tiles4.64", "pass.tiles4.128"};
    return cvy_launch_pass(target, wide ? names[side / SQUARE] : "pass.tiles1", p->space.count, p);
}

static convoy_status launch_part(cvy_nest *nest, const void *argument)
{
    const request *r = argument;
    cvy_elementwise_parameter p = {.activation = r->activation};
    p.activation.slope = nest->operand[CVY_PASS_SLOPE].data;
    for (int o = 0; o < CVY_PASS_OPERANDS; o++) {
        p.operand[o] = nest->operand[o];
        p.operand[o].repeats = nest->axis[0].stride[o] == 0;
    }
    return arrange_transposing(nest) ? launch_tiles(nest, &r->target, &p)
                                     : launch_vectors(nest, &r->target, &p);
}

convoy_status cvy_cuda_elementwise(const cvy_device *d, const cvy_elementwise *op, void *stream,
                                   cvy_reason *why)
{
    const cvy_epilogue *e = &op->epilogue;
    const cvy_tensor tensors[CVY_PASS_OPERANDS] = {
        [CVY_PASS_X] = op->x,
        [CVY_PASS_Y] = op->y,
        [CVY_PASS_FACTOR] = op->factor,
        [CVY_PASS_RESIDUAL] = e->residual ? op->residual : (cvy_tensor){0},
        [CVY_PASS_SCALE] = cvy_channel_tensor(e->scale, op->scale, op->image_stride),
        [CVY_PASS_BIAS] = cvy_channel_tensor(e->bias, op->bias, op->image_stride),
        [CVY_PASS_SLOPE] = cvy_channel_tensor(e->act == CONVOY_ACT_PRELU, op->slope, 0),
    };
    cvy_nest nest;
    cvy_nest_init(&nest, &op->extent, tensors, CVY_PASS_Y);
    const request r = {{d, stream, why}, cvy_gpu_activation_of(e, NULL)};
    return cvy_nest_for_parts(&nest, launch_part, &r);
}
