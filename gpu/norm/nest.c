/* Sorts, merges and splits the axes of a pass. */
#include "gpu/norm/nest.h"

#include "core/arith.h"
#include "core/element.h"

enum { VECTOR_BYTES = 16, WIDEST = 8, MOST_ELEMENTS = 1 << 30 };

static int64_t stride_along(const cvy_strides *s, int axis)
{
    return axis < CVY_AXES ? s->axis[axis] : axis == CVY_AXES ? s->channel : s->image;
}

static bool continues(const cvy_nest_axis *inner, const cvy_nest_axis *outer)
{
    bool all = true;
    for (int o = 0; o < CVY_PASS_OPERANDS; o++)
        all &= outer->stride[o] == inner->size * inner->stride[o];
    return all;
}

void cvy_nest_init(cvy_nest *nest, const cvy_extent *extent,
                   const cvy_tensor tensors[CVY_PASS_OPERANDS], int leader)
{
    const int64_t *size = extent->size;
    const int64_t sizes[] = {size[CVY_D], size[CVY_H], size[CVY_W], extent->channels,
                             extent->batch};
    cvy_nest_axis *axis = nest->axis;
    int count = 0;
    axis[0] = (cvy_nest_axis){.size = 1};
    for (int a = 0; a < CVY_PASS_AXES; a++) {
        if (sizes[a] == 1)
            continue;
        cvy_nest_axis next = {.size = sizes[a]};
        for (int o = 0; o < CVY_PASS_OPERANDS; o++)
            next.stride[o] = tensors[o].data ? stride_along(&tensors[o].strides, a) : 0;
        int at = count++;
        for (; at > 0 && axis[at - 1].stride[leader] > next.stride[leader]; at--)
            axis[at] = axis[at - 1];
        axis[at] = next;
    }
    nest->axes = 1;
    for (int a = 1; a < count; a++) {
        if (continues(&axis[nest->axes - 1], &axis[a]))
            axis[nest->axes - 1].size *= axis[a].size;
        else
            axis[nest->axes++] = axis[a];
    }
    for (int o = 0; o < CVY_PASS_OPERANDS; o++)
        nest->operand[o] = (cvy_pass_operand){tensors[o].data, tensors[o].dtype, false};
}

int64_t cvy_nest_elements(const cvy_nest *nest)
{
    int64_t elements = 1;
    for (int a = 0; a < nest->axes; a++)
        elements *= nest->axis[a].size;
    return elements;
}

int cvy_nest_width(const cvy_nest *nest, int operand, int axis, int most)
{
    const cvy_pass_operand *o = &nest->operand[operand];
    if (nest->axis[axis].stride[operand] != 1)
        return 1;
    const int64_t bytes = cvy_element_bytes(o->dtype);
    int64_t starts = (int64_t)((uintptr_t)o->data % VECTOR_BYTES) / bytes;
    for (int a = 0; a < nest->axes; a++)
        starts |= a == axis ? 0 : nest->axis[a].stride[operand];
    const int64_t multiples =
        operand < CVY_PASS_SCALE ? starts | VECTOR_BYTES / bytes : starts % (VECTOR_BYTES / bytes);
    const int64_t all = multiples | nest->axis[axis].size | most;
    return (int)(all & -all);
}

void cvy_nest_index(const cvy_nest *nest, int first, int second, cvy_index_space *space)
{
    space->axes = nest->axes;
    space->count = 1;
    for (int a = 0; a < nest->axes; a++) {
        const int unit = a == 0 ? first : a == 1 ? second : 1;
        space->axis[a].count = cvy_divider_of(cvy_ceil_div(nest->axis[a].size, unit));
        space->count *= (int32_t)space->axis[a].count.value;
        for (int o = 0; o < CVY_PASS_OPERANDS; o++)
            space->axis[a].stride[o] = unit * nest->axis[a].stride[o];
    }
}

/* The axis to halve, or -1 where everything fits. */
static int axis_to_split(const cvy_nest *nest)
{
    int longest = 0, farthest = 0;
    int64_t most = 0, reach[CVY_PASS_OPERANDS] = {0};
    bool beyond = false;
    for (int a = 0; a < nest->axes; a++) {
        const cvy_nest_axis *axis = &nest->axis[a];
        longest = axis->size > nest->axis[longest].size ? a : longest;
        for (int o = 0; o < CVY_PASS_OPERANDS; o++) {
            const int64_t span = (axis->size - 1) * axis->stride[o];
            beyond |= (reach[o] += span) > INT32_MAX;
            farthest = span > most ? a : farthest;
            most = cvy_max(most, span);
        }
    }
    return beyond ? farthest : cvy_nest_elements(nest) > MOST_ELEMENTS ? longest : -1;
}

convoy_status cvy_nest_for_parts(cvy_nest *nest, cvy_nest_visitor visit, const void *argument)
{
    if (cvy_nest_elements(nest) == 0)
        return CONVOY_OK;
    const int a = axis_to_split(nest);
    if (a < 0)
        return visit(nest, argument);

    cvy_nest rest = *nest;
    const int64_t whole = nest->axis[a].size;
    const int64_t half = cvy_round_up(whole / 2, whole > 2 * WIDEST ? WIDEST : 1);
    nest->axis[a].size = half;
    rest.axis[a].size = whole - half;
    for (int o = 0; o < CVY_PASS_OPERANDS; o++) {
        cvy_pass_operand *operand = &rest.operand[o];
        if (operand->data)
            operand->data = (char *)operand->data +
                            half * rest.axis[a].stride[o] * cvy_element_bytes(operand->dtype);
    }
    const convoy_status status = cvy_nest_for_parts(nest, visit, argument);
    return status ? status : cvy_nest_for_parts(&rest, visit, argument);
}
