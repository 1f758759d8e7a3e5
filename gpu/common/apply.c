/* Chooses and launches the kernel for an element-wise pass. */
#include "gpu/common/apply.h"

#include <stdio.h>

#include "core/arith.h"
#include "core/element.h"
#include "gpu/common/module.h"

enum {
    MOST_ELEMENTS = 1 << 30,  /* of one launch */
    NARROWEST_TRANSPOSED = 12 /* below this, the cache gathers better than a mostly empty tile */
};

typedef struct axis {
    int64_t size;
    cvy_pass_offsets stride;
} axis;

typedef struct walk {
    const cvy_elementwise *pass;
    int count;
    axis axes[CVY_PASS_AXES];
    cvy_pass_offsets origin;
} walk;

static void insert_by_y_stride(walk *w, axis a)
{
    if (a.size == 1)
        return;
    if (!w->pass->epilogue.residual)
        a.stride.residual = 0;
    int at = w->count++;
    for (; at > 0 && w->axes[at - 1].stride.y > a.stride.y; at--)
        w->axes[at] = w->axes[at - 1];
    w->axes[at] = a;
}

static bool continues(const axis *inner, const axis *outer)
{
    const cvy_pass_offsets a = inner->stride, b = outer->stride;
    const int64_t n = inner->size;
    return b.x == n * a.x && b.y == n * a.y && b.residual == n * a.residual &&
           b.channel == n * a.channel;
}

static walk walk_of(const cvy_elementwise *p)
{
    const cvy_strides *x = &p->x.strides, *y = &p->y.strides, *r = &p->residual.strides;
    walk sorted = {.pass = p}, merged = {.pass = p, .count = 1, .axes = {{.size = 1}}};
    insert_by_y_stride(&sorted, (axis){p->extent.batch, {x->image, y->image, r->image, 0}});
    insert_by_y_stride(&sorted, (axis){p->extent.channels,
                                       {x->channel, y->channel, r->channel,
                                        p->epilogue.scale || p->epilogue.bias}});
    for (int a = 0; a < CVY_AXES; a++)
        insert_by_y_stride(&sorted,
                           (axis){p->extent.size[a], {x->axis[a], y->axis[a], r->axis[a], 0}});
    for (int i = 0; i < sorted.count; i++) {
        axis *last = &merged.axes[merged.count - 1];
        if (i == 0)
            *last = sorted.axes[i];
        else if (continues(last, &sorted.axes[i]))
            last->size *= sorted.axes[i].size;
        else
            merged.axes[merged.count++] = sorted.axes[i];
    }
    return merged;
}

/* Moves x's innermost axis to place 1, if going through tiles pays. */
static bool arrange_transposing(walk *w)
{
    int inner = 0;
    for (int i = 1; i < w->count; i++)
        if (w->axes[i].stride.x < w->axes[inner].stride.x)
            inner = i;
    if (inner == 0 || cvy_min(w->axes[0].size, w->axes[inner].size) < NARROWEST_TRANSPOSED)
        return false;
    const axis moved = w->axes[inner];
    w->axes[inner] = w->axes[1];
    w->axes[1] = moved;
    return true;
}

/* The most elements, in up to 16 bytes, that every access along axis 0 can take at once. */
static int vector_width(const walk *w, const cvy_pass_parameter *p, int64_t bytes)
{
    const cvy_pass_offsets inner = w->axes[0].stride;
    if (inner.x != 1 || inner.y != 1 || (p->residual && inner.residual != 1))
        return 1;
    const uintptr_t addresses = (uintptr_t)p->x | (uintptr_t)p->y | (uintptr_t)p->residual;
    int64_t multiples = w->axes[0].size | (int64_t)(addresses % 16 | 16) / bytes;
    for (int i = 1; i < w->count; i++)
        multiples |= w->axes[i].stride.x | w->axes[i].stride.y | w->axes[i].stride.residual;
    return (int)(multiples & -multiples);
}

static convoy_status launch_walk(const cvy_device *d, walk w, void *stream, cvy_reason *why)
{
    const cvy_elementwise *pass = w.pass;
    const cvy_epilogue *e = &pass->epilogue;
    const int64_t bytes = cvy_element_bytes(pass->y.dtype);
    cvy_pass_parameter p = {
        .axes = w.count,
        .items = 1,
        .act = e->act,
        .alpha = e->alpha,
        .x = (const char *)pass->x.data + w.origin.x * bytes,
        .residual =
            e->residual ? (const char *)pass->residual.data + w.origin.residual * bytes : NULL,
        .scale = e->scale ? pass->scale + w.origin.channel : NULL,
        .bias = e->bias ? pass->bias + w.origin.channel : NULL,
        .y = (char *)pass->y.data + w.origin.y * bytes,
    };
    const bool tiles = arrange_transposing(&w);
    const int width = tiles ? 1 : vector_width(&w, &p, bytes);
    for (int i = 0; i < w.count; i++) {
        const int64_t item = tiles && i < 2 ? CVY_PASS_TILE : i == 0 ? width : 1;
        p.size[i] = (int)w.axes[i].size;
        p.stride[i] = w.axes[i].stride;
        p.items_along[i] = cvy_divider_of(cvy_ceil_div(w.axes[i].size, item));
        p.items *= (int)p.items_along[i].value;
    }

    char name[32];
    const char *type = cvy_kernel_type(pass->y.dtype);
    if (tiles)
        snprintf(name, sizeof name, "pass.%s.tiles", type);
    else
        snprintf(name, sizeof name, "pass.%s.vectors%d", type, width);
    const cvy_launch launch = {
        .grid = {cvy_ceil_div(p.items, tiles ? 1 : CVY_PASS_THREADS * CVY_PASS_ITEMS)},
        .threads = CVY_PASS_THREADS};
    cvy_kernel kernel;
    const convoy_status status = cvy_cuda_driver.find(d, name, &kernel, why);
    return status ? status : cvy_cuda_driver.launch(d, &kernel, &launch, &p, stream, why);
}

/* Halves the longest axis until a launch can count its elements in 32 bits. */
static convoy_status launch_parts(const cvy_device *d, walk w, void *stream, cvy_reason *why)
{
    int64_t elements = 1;
    axis *longest = w.axes;
    for (int i = 0; i < w.count; i++) {
        elements *= w.axes[i].size;
        longest = w.axes[i].size > longest->size ? &w.axes[i] : longest;
    }
    if (elements <= MOST_ELEMENTS)
        return elements == 0 ? CONVOY_OK : launch_walk(d, w, stream, why);

    const int64_t whole = longest->size, half = cvy_round_up(whole / 2, 8);
    longest->size = half;
    const convoy_status status = launch_parts(d, w, stream, why);
    longest->size = whole - half;
    w.origin.x += half * longest->stride.x;
    w.origin.y += half * longest->stride.y;
    w.origin.residual += half * longest->stride.residual;
    w.origin.channel += half * longest->stride.channel;
    return status ? status : launch_parts(d, w, stream, why);
}

convoy_status cvy_cuda_apply(const cvy_device *d, const cvy_elementwise *pass, void *stream,
                             cvy_reason *why)
{
    return launch_parts(d, walk_of(pass), stream, why);
}
