/* One run of a cuDNN plan: conversions, the engine, and the pass after it. */
#include "gpu/cudnn/run.h"

#include <string.h>

#include "core/element.h"

static bool aligned(const void *address)
{
    return (uintptr_t)address % CVY_CUDNN_ALIGNMENT == 0;
}

/* A copy into a dense tensor. */
static cvy_elementwise conversion(convoy_dtype dtype, const void *from, cvy_strides strides,
                                  const cvy_cudnn_tensor *t, void *to)
{
    cvy_elementwise pass = {.extent = {.batch = t->outer, .channels = t->channels},
                            .x = {(void *)from, dtype, strides},
                            .y = {to, dtype, t->strides}};
    memcpy(pass.extent.size, t->size, sizeof t->size);
    return pass;
}

/* Gives the engine an input where it lies, or else by way of the copy. */
static void feed(cvy_cudnn_schedule *s, cvy_cudnn_role role, bool suits, cvy_elementwise copy)
{
    const bool as_is = !copy.x.data || (suits && aligned(copy.x.data));
    s->tensors[role] = as_is ? copy.x.data : copy.y.data;
    if (!as_is)
        s->passes[s->count++] = copy;
}

static void feed_epilogue(const cvy_problem *p, const cvy_cudnn_layer *l, const cvy_args *args,
                          const cvy_cudnn_workspace *w, cvy_cudnn_schedule *s)
{
    char *base = args->workspace;
    const cvy_cudnn_tensor row = {1, l->y.channels, {1, 1, 1}, {.channel = 1}, 0};
    feed(s, CVY_CUDNN_SCALE, true,
         conversion(CONVOY_F32, args->scale, row.strides, &row, base + w->scale));
    feed(s, CVY_CUDNN_BIAS, true,
         conversion(CONVOY_F32, args->bias, row.strides, &row, base + w->bias));
    /* An engine of several kernels may write y before it reads the residual. */
    feed(s, CVY_CUDNN_RESIDUAL, l->residual_suits && args->residual != args->y,
         conversion(p->dtype, args->residual, p->residual, &l->y, base + w->residual));
}

static cvy_elementwise last_pass(const cvy_problem *p, const cvy_cudnn_layer *l,
                                 const cvy_args *args, const char *output)
{
    const int64_t element = cvy_element_bytes(p->dtype);
    cvy_elementwise pass =
        conversion(p->dtype, output + l->crop * element, l->y.strides, &l->y, args->y);
    memcpy(pass.extent.size, p->out, sizeof p->out);
    pass.y.strides = p->y;
    if (!l->route.fused) {
        pass.epilogue = p->epilogue;
        pass.scale = args->scale;
        pass.bias = args->bias;
        pass.residual = (cvy_tensor){(void *)args->residual, p->dtype, p->residual};
    }
    return pass;
}

/* Has the engine write a gradient where it belongs, or else gives it the copy's source. */
static void deliver(cvy_cudnn_schedule *s, cvy_cudnn_role role, bool suits, cvy_elementwise copy)
{
    const bool as_is = suits && aligned(copy.x.data);
    s->tensors[role] = as_is ? copy.x.data : copy.y.data;
    if (as_is)
        return;
    s->passes[s->count] = copy;
    s->passes[s->count].x = copy.y;
    s->passes[s->count++].y = copy.x;
}

static void arrange_gradient(const cvy_problem *p, const cvy_cudnn_layer *l,
                             const cvy_cudnn_workspace *w, cvy_cudnn_schedule *s)
{
    const cvy_args *args = &s->args;
    char *base = args->workspace;
    cvy_elementwise dy = conversion(p->dtype, args->dy, p->y, &l->y,
                                    base + w->y + l->crop * cvy_element_bytes(p->dtype));
    memcpy(dy.extent.size, p->out, sizeof p->out);
    if (l->route.cropped)
        s->actions[s->count++] = CVY_CUDNN_CLEAR_DY;
    feed(s, CVY_CUDNN_Y, l->y_suits, dy);
    if (l->route.cropped)
        s->tensors[CVY_CUDNN_Y] = base + w->y;
    if (cvy_cudnn_pools_again(p)) {
        feed(s, CVY_CUDNN_POOLED_X, l->x_suits,
             conversion(p->dtype, args->x, p->x, &l->x, base + w->pooled_x));
        s->tensors[CVY_CUDNN_POOLED_Y] = base + w->pooled_y;
    } else if (p->pass == CONVOY_PASS_DW) {
        feed(s, CVY_CUDNN_X, l->x_suits, conversion(p->dtype, args->x, p->x, &l->x, base + w->x));
    } else if (!cvy_is_pooling(p->op)) {
        s->tensors[CVY_CUDNN_W] = (void *)args->packed;
    }
    s->actions[s->count++] = CVY_CUDNN_ENGINE;
    if (p->pass == CONVOY_PASS_DX)
        deliver(s, CVY_CUDNN_X, l->x_suits,
                conversion(p->dtype, args->dx, p->x, &l->x, base + w->x));
    else
        deliver(s, CVY_CUDNN_W, l->w_suits,
                conversion(p->dtype, args->dw, l->given_w, &l->w, base + w->w));
    s->bias_sums = (float *)(base + w->bias_sums);
    if (p->epilogue.bias)
        s->actions[s->count++] = CVY_CUDNN_SUM_BIAS;
}

void cvy_cudnn_arrange(const cvy_plan *plan, const cvy_args *args, cvy_cudnn_schedule *s)
{
    const cvy_problem *p = &plan->problem;
    const cvy_cudnn_engine *engine = plan->state;
    const cvy_cudnn_layer *l = &engine->layer;
    const cvy_cudnn_workspace w = cvy_cudnn_divide_workspace(p, l, engine->workspace_bytes);
    char *base = args->workspace;
    *s = (cvy_cudnn_schedule){.args = *args};
    if (p->pass != CONVOY_PASS_Y) {
        arrange_gradient(p, l, &w, s);
        return;
    }
    feed(s, CVY_CUDNN_X, l->x_suits, conversion(p->dtype, args->x, p->x, &l->x, base + w.x));
    if (!cvy_is_pooling(p->op))
        s->tensors[CVY_CUDNN_W] = (void *)args->packed;
    if (l->route.fused)
        feed_epilogue(p, l, args, &w, s);
    s->actions[s->count++] = CVY_CUDNN_ENGINE;

    const bool into_y =
        l->y_suits && aligned(args->y) && (l->route.fused || args->residual != args->y);
    s->tensors[CVY_CUDNN_Y] = into_y ? args->y : base + w.y;
    const cvy_elementwise pass = last_pass(p, l, args, s->tensors[CVY_CUDNN_Y]);
    if (!into_y || cvy_has_epilogue(&pass.epilogue))
        s->passes[s->count++] = pass;
}

convoy_status cvy_cudnn_step(const cvy_plan *plan, const cvy_cudnn_schedule *s, int step,
                             void *stream, cvy_reason *why)
{
    const cvy_device *device = plan->device;
    const cvy_cudnn_engine *engine = plan->state;
    cvy_args args = s->args;
    args.stream = stream;
    if (s->actions[step] == CVY_CUDNN_PASS)
        return device->ops->tensor->elementwise(device, &s->passes[step], stream, why);
    if (s->actions[step] == CVY_CUDNN_CLEAR_DY)
        return device->ops->fill(device, s->tensors[CVY_CUDNN_Y], 0, engine->layer.y.bytes, stream,
                                 why);
    if (s->actions[step] == CVY_CUDNN_SUM_BIAS)
        return cvy_dw_finish(&engine->bias, &engine->bias_join, device, &args, s->bias_sums, why);
    cudnnHandle_t handle;
    cudnnStatus_t status = cvy_cudnn_lock(device->index, stream, &handle);
    if (!status)
        status = cvy_cudnn_execute(engine, handle, s->tensors, args.workspace);
    cvy_cudnn_unlock(device->index);
    return cvy_cudnn_report(status, CONVOY_ERROR_DEVICE, "run", why);
}

convoy_status cvy_cudnn_run(const cvy_plan *plan, const cvy_args *args, cvy_reason *why)
{
    cvy_visit visit;
    convoy_status status = cvy_cudnn_enter(plan->device->index, &visit, why);
    if (status != CONVOY_OK)
        return status;
    cvy_cudnn_schedule schedule;
    cvy_cudnn_arrange(plan, args, &schedule);
    for (int step = 0; step < schedule.count && status == CONVOY_OK; step++)
        status = cvy_cudnn_step(plan, &schedule, step, args->stream, why);
    cvy_cudnn_leave(&visit);
    return status;
}

convoy_status cvy_cudnn_pack(const cvy_plan *plan, const void *w, void *packed, void *stream,
                             cvy_reason *why)
{
    const cvy_cudnn_engine *engine = plan->state;
    const cvy_elementwise pass =
        conversion(plan->problem.dtype, w, engine->layer.given_w, &engine->layer.w, packed);
    return plan->device->ops->tensor->elementwise(plan->device, &pass, stream, why);
}
