/* Holds each buffer that a call writes against every other one. */
#include "dispatch/aliases.h"

#include "core/arith.h"
#include "core/element.h"

static cvy_footprint tensor_footprint(const convoy_problem *normal, cvy_role role)
{
    const cvy_view view = cvy_view_of(normal, role);
    return cvy_footprint_of(&view, cvy_element_bytes(normal->dtype));
}

cvy_footprints cvy_footprints_of(const convoy_problem *normal, size_t packed_bytes,
                                 size_t workspace_bytes)
{
    const size_t channel_bytes = (size_t)cvy_view_of(normal, CVY_Y).size[1] * sizeof(float);
    return (cvy_footprints){
        .x = tensor_footprint(normal, CVY_X),
        .w = tensor_footprint(normal, CVY_W_TENSOR),
        .packed = cvy_block_footprint(packed_bytes),
        .scale = cvy_block_footprint(normal->scale ? channel_bytes : 0),
        .bias = cvy_block_footprint(normal->bias ? channel_bytes : 0),
        .residual =
            normal->residual ? tensor_footprint(normal, CVY_RESIDUAL) : cvy_block_footprint(0),
        .y = tensor_footprint(normal, CVY_Y),
        .workspace = cvy_block_footprint(workspace_bytes),
        /* In normal form, residual_strides are all 0 unless they differ from y's. */
        .residual_lies_as_y = !cvy_has_strides(normal->residual_strides),
    };
}

bool cvy_check_pack_aliases(const cvy_footprints *f, const void *w, const void *packed,
                            cvy_reason *why)
{
    return !cvy_share_bytes(packed, &f->packed, w, &f->w) ||
           cvy_decline(why, "packed shares memory with w: weights cannot be packed in place");
}

bool cvy_check_run_aliases(const cvy_footprints *f, const convoy_run_args *args, cvy_reason *why)
{
    const bool in_place = args->residual == args->y;
    if (args->x == args->y)
        return cvy_decline(why, "y is x: only the residual may be y");
    if (in_place && !f->residual_lies_as_y)
        return cvy_decline(why,
                           "the residual starts where y does, but has other strides: pass a copy");
    enum { WRITTEN = 2 };
    const struct {
        const char *name;
        const void *start;
        const cvy_footprint *footprint;
    } buffers[] = {{"y", args->y, &f->y},
                   {"the workspace", args->workspace, &f->workspace},
                   {"x", args->x, &f->x},
                   {"the packed weights", args->packed, &f->packed},
                   {"scale", args->scale, &f->scale},
                   {"bias", args->bias, &f->bias},
                   {"the residual", args->residual, &f->residual}};
    const int count = CVY_COUNT(buffers) - in_place;
    for (int i = 0; i < WRITTEN; i++)
        for (int j = i + 1; j < count; j++)
            if (cvy_share_bytes(buffers[i].start, buffers[i].footprint, buffers[j].start,
                                buffers[j].footprint))
                return cvy_decline(why,
                                   "%s shares memory with %s, which the run would overwrite: only "
                                   "a residual that is y itself may",
                                   buffers[i].name, buffers[j].name);
    return true;
}
