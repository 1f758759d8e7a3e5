/* Lists the buffers that a problem's pass reads and writes, and holds a call against them. */
#include "dispatch/buffers.h"

#include "core/arith.h"
#include "core/element.h"
#include "core/keys.h"

#define FIELD(name) #name, offsetof(convoy_run_args, name)

static const bool READ = false, WRITTEN = true;

static cvy_footprint tensor_footprint(const convoy_problem *normal, cvy_role role)
{
    const cvy_view view = cvy_view_of(normal, role);
    return cvy_footprint_of(&view, cvy_element_bytes(cvy_dtype_of(normal, role)));
}

static void add_tensor(cvy_buffers *b, const char *name, size_t offset, bool written,
                       const convoy_problem *normal, cvy_role role)
{
    const size_t element = (size_t)cvy_element_bytes(cvy_dtype_of(normal, role));
    b->of_run[b->count++] =
        (cvy_buffer){name, offset, element, written, tensor_footprint(normal, role)};
}

static void add_block(cvy_buffers *b, const char *name, size_t offset, bool written, size_t bytes,
                      size_t alignment)
{
    if (bytes > 0)
        b->of_run[b->count++] =
            (cvy_buffer){name, offset, alignment, written, cvy_block_footprint(bytes)};
}

static void add_floats(cvy_buffers *b, const char *name, size_t offset, bool written, int64_t count)
{
    add_block(b, name, offset, written, (size_t)count * sizeof(float), sizeof(float));
}

static void list_forward(cvy_buffers *b, const convoy_problem *p, int64_t outputs)
{
    const int64_t inputs = (p->pre_per_image ? p->x[0] : 1) * p->x[1];
    add_tensor(b, FIELD(x), READ, p, CVY_X);
    add_tensor(b, FIELD(y), WRITTEN, p, CVY_Y);
    add_floats(b, FIELD(scale), READ, p->scale * outputs);
    add_floats(b, FIELD(bias), READ, p->bias * outputs);
    add_floats(b, FIELD(slope), READ, p->act == CONVOY_ACT_PRELU ? outputs : 0);
    add_floats(b, FIELD(pre_scale), READ, p->pre_scale * inputs);
    add_floats(b, FIELD(pre_bias), READ, p->pre_bias * inputs);
    add_floats(b, FIELD(statistics), WRITTEN, p->statistics * p->x[0] * outputs * 2);
    add_block(b, FIELD(sum_bias), READ, (size_t)(p->sum_bias * outputs) * sizeof(int32_t),
              sizeof(int32_t));
    if (p->residual)
        add_tensor(b, FIELD(residual), READ, p, CVY_RESIDUAL);
}

static void list_gradient(cvy_buffers *b, const convoy_problem *p, int64_t outputs)
{
    /* An empty batch has a dw of zeros, but no x or dy. */
    if (p->x[0] > 0) {
        add_tensor(b, FIELD(dy), READ, p, CVY_Y);
        if (p->pass == CONVOY_PASS_DW || p->op == CONVOY_OP_MAXPOOL)
            add_tensor(b, FIELD(x), READ, p, CVY_X);
    }
    if (p->pass == CONVOY_PASS_DX)
        add_tensor(b, FIELD(dx), WRITTEN, p, CVY_X);
    else
        add_tensor(b, FIELD(dw), WRITTEN, p, CVY_W_TENSOR);
    add_floats(b, FIELD(dbias), WRITTEN, p->bias * outputs);
}

void cvy_list_buffers(const convoy_problem *normal, size_t packed_bytes, size_t workspace_bytes,
                      cvy_buffers *b)
{
    const int64_t outputs = cvy_view_of(normal, CVY_Y).size[1];
    b->count = 0;
    if (normal->pass == CONVOY_PASS_Y)
        list_forward(b, normal, outputs);
    else
        list_gradient(b, normal, outputs);
    add_block(b, FIELD(packed), READ, packed_bytes, CONVOY_PACKED_ALIGNMENT);
    add_block(b, "the workspace", offsetof(convoy_run_args, workspace), WRITTEN, workspace_bytes,
              1);
    b->w = tensor_footprint(normal, CVY_W_TENSOR);
    b->w_alignment = (size_t)cvy_element_bytes(cvy_dtype_of(normal, CVY_W_TENSOR));
    b->packed = cvy_block_footprint(packed_bytes);
    /* In normal form, residual_strides are all 0 unless they differ from y's. */
    b->residual_lies_as_y = !cvy_has_strides(normal->residual_strides) &&
                            cvy_element_bytes(cvy_dtype_of(normal, CVY_RESIDUAL)) ==
                                cvy_element_bytes(cvy_dtype_of(normal, CVY_Y));
}

bool cvy_check_pointer(const char *name, const void *buffer, size_t alignment, cvy_reason *why)
{
    if (!buffer)
        return cvy_decline(why, "%s is NULL, but this plan needs it", name);
    return (uintptr_t)buffer % alignment == 0 ||
           cvy_decline(why, "%s at %p is not aligned to %zu bytes", name, buffer, alignment);
}

bool cvy_check_pack_buffers(const cvy_buffers *b, const void *w, const void *packed,
                            cvy_reason *why)
{
    return cvy_check_pointer("w", w, b->w_alignment, why) &&
           cvy_check_pointer("packed", packed, CONVOY_PACKED_ALIGNMENT, why) &&
           (!cvy_share_bytes(packed, &b->packed, w, &b->w) ||
            cvy_decline(why, "packed shares memory with w: weights cannot be packed in place"));
}

static const void *pointer_at(const convoy_run_args *args, size_t offset)
{
    const void *pointer;
    memcpy(&pointer, (const char *)args + offset, sizeof pointer);
    return pointer;
}

static bool is_listed(const cvy_buffers *b, size_t offset)
{
    for (int i = 0; i < b->count; i++)
        if (b->of_run[i].offset == offset)
            return true;
    return false;
}

/* A term that is given but not in the problem would be left out in silence. */
static bool check_extras(const cvy_buffers *b, const convoy_problem *normal,
                         const convoy_run_args *args, cvy_reason *why)
{
    static const struct {
        const char *name;
        size_t offset;
        const char *lack;
    } terms[] = {{FIELD(scale), "scale=0"},           {FIELD(bias), "bias=0, or is a gradient"},
                 {FIELD(residual), "residual=0"},     {FIELD(slope), "no act=prelu"},
                 {FIELD(pre_scale), "pre_scale=0"},   {FIELD(pre_bias), "pre_bias=0"},
                 {FIELD(statistics), "statistics=0"}, {FIELD(dx), "no pass=dx"},
                 {FIELD(dw), "no pass=dw"},           {FIELD(dbias), "bias=0, or no pass=dw"},
                 {FIELD(sum_bias), "sum_bias=0"}};
    for (int i = 0; i < CVY_COUNT(terms); i++)
        if (pointer_at(args, terms[i].offset) && !is_listed(b, terms[i].offset))
            return cvy_decline(why, "%s is given, but the problem has %s", terms[i].name,
                               terms[i].lack);
    if (args->x_zero && !cvy_is_integer(normal->dtype))
        return cvy_decline(why, "x_zero is given, but the problem has no dtype=u8 or s8");
    return normal->pass == CONVOY_PASS_Y || !args->y ||
           cvy_decline(why, "y is given, but pass=%s reads dy", cvy_pass_name(normal->pass));
}

static bool check_overlaps(const cvy_buffers *b, const convoy_run_args *args, cvy_reason *why)
{
    const bool in_place = args->y && args->residual == args->y;
    if (args->y && args->x == args->y)
        return cvy_decline(why, "y is x: only the residual may be y");
    if (in_place && !b->residual_lies_as_y)
        return cvy_decline(why,
                           "the residual starts where y does, but has other strides: pass a copy");
    for (const cvy_buffer *out = b->of_run; out < b->of_run + b->count; out++)
        for (const cvy_buffer *other = b->of_run; out->written && other < b->of_run + b->count;
             other++) {
            if (other == out || (other->written && other < out) ||
                (in_place && other->offset == offsetof(convoy_run_args, residual)))
                continue;
            if (cvy_share_bytes(pointer_at(args, out->offset), &out->footprint,
                                pointer_at(args, other->offset), &other->footprint))
                return cvy_decline(why,
                                   "%s shares memory with %s, which the run would overwrite: only "
                                   "a residual that is y itself may",
                                   out->name, other->name);
        }
    return true;
}

bool cvy_check_run_buffers(const cvy_buffers *b, const convoy_problem *normal,
                           const convoy_run_args *args, cvy_reason *why)
{
    for (const cvy_buffer *one = b->of_run; one < b->of_run + b->count; one++)
        if (!cvy_check_pointer(one->name, pointer_at(args, one->offset), one->alignment, why))
            return false;
    return check_extras(b, normal, args, why) && check_overlaps(b, args, why);
}
