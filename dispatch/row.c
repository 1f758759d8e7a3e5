/* cpu.row: an image that is one column wide, rewritten as a row. Kernels put their vectors and
 * their long loops along the last axis. */
#include <inttypes.h>

#include "dispatch/child.h"
#include "dispatch/solvers.h"

/* The innermost axis with more than one tap, or else the first. */
static int long_axis(const convoy_problem *p)
{
    int axis = p->rank - 1;
    while (axis > 0 && p->kernel[axis] == 1)
        axis--;
    return axis;
}

static void swap(int64_t *sizes, int a, int b)
{
    const int64_t held = sizes[a];
    sizes[a] = sizes[b];
    sizes[b] = held;
}

/* The tensors become views. w lies as before, since the axes after the long one have one tap. */
static convoy_status rewrite(const convoy_problem *p, const cvy_weight_strides *w,
                             cvy_rewrite *as_row, cvy_reason *why)
{
    const int a = long_axis(p), last = p->rank - 1;
    const cvy_view x = cvy_view_of(p, CVY_X), y = cvy_view_of(p, CVY_Y);
    convoy_problem swapped = *p;
    for (int d = 0; d < x.dims; d++) {
        swapped.x_strides[d] = x.stride[d];
        swapped.y_strides[d] = y.stride[d];
    }
    int64_t *const by_axis[] = {swapped.x + 2,
                                swapped.w + 2,
                                swapped.x_strides + 2,
                                swapped.y_strides + 2,
                                swapped.residual_strides + 2,
                                swapped.kernel,
                                swapped.stride,
                                swapped.dilation,
                                swapped.pad,
                                swapped.pad_end,
                                swapped.output_padding};
    for (size_t i = 0; i < sizeof by_axis / sizeof *by_axis; i++)
        swap(by_axis[i], a, last);
    const convoy_status status = cvy_rewrite_as(&swapped, as_row, why);
    as_row->problem.w = *w;
    swap(as_row->problem.w.axis, CVY_W - (last - a), CVY_W);
    return status;
}

/* Weights that were packed for a column must serve wider images too. */
static bool list(const cvy_request *request, cvy_offers *offers, cvy_reason *why)
{
    const convoy_problem *p = request->given;
    const int a = long_axis(p), last = p->rank - 1;
    if (a == last || p->kernel[a] == 1)
        return cvy_decline(why, "the kernel is no column");
    if (p->x[2 + last] > 1 && !request->weight_format)
        return cvy_decline(why, "x has %" PRId64 " columns, needs 1", p->x[2 + last]);
    cvy_rewrite swapped;
    return rewrite(p, &request->problem->w, &swapped, why) == CONVOY_OK &&
           cvy_list_children(&cvy_row_solver, request, &swapped, offers, why);
}

static convoy_status prepare(cvy_plan *plan, cvy_reason *why)
{
    cvy_rewrite swapped;
    const convoy_status status = rewrite(&plan->given, &plan->problem.w, &swapped, why);
    return status == CONVOY_OK ? cvy_prepare_child(plan, &swapped, why) : status;
}

const cvy_solver cvy_row_solver = {.name = "cpu.row",
                                   .device = CONVOY_DEVICE_CPU,
                                   .capabilities = {CVY_FORWARD, CVY_CONVOLUTIONS | CVY_POOLINGS,
                                                    CVY_FLOAT_TYPES, CVY_MAPPED_PADDINGS,
                                                    CVY_ALL_ACTS, CVY_PROLOGUE | CVY_STATISTICS},
                                   .list = list,
                                   .prepare = prepare,
                                   .pack = cvy_pack_child,
                                   .run = cvy_run_child,
                                   .describe = cvy_describe_child,
                                   .release = cvy_release_child};
