/* Restates a problem with longer rows, or with more channels. */
#include "cpu/dot/scheme.h"

enum { FEWEST_CHANNELS = 16 }; /* that are worth making of a flat run */

static bool lies_as(const cvy_problem *p, const cvy_strides *a, const cvy_strides *b)
{
    bool same =
        (p->batch == 1 || a->image == b->image) && (p->groups == 1 || a->channel == b->channel);
    for (int i = 0; i < CVY_AXES; i++)
        same &= p->in[i] == 1 || a->axis[i] == b->axis[i];
    return same;
}

/* Whether a pooling treats all elements alike, and they fill one run of memory in each tensor. */
static bool is_flat(const cvy_problem *p, int64_t elements)
{
    int64_t last = (p->batch - 1) * p->y.image + (p->groups - 1) * p->y.channel;
    for (int a = 0; a < CVY_AXES; a++) {
        if (p->kernel[a] != 1 || p->stride[a] != 1 || p->pad[a] != 0 || p->out[a] != p->in[a])
            return false;
        last += (p->in[a] - 1) * p->y.axis[a];
    }
    const cvy_epilogue *e = &p->epilogue;
    return last == elements - 1 && !e->scale && !e->bias && e->act != CONVOY_ACT_PRELU &&
           lies_as(p, &p->x, &p->y) && (!e->residual || lies_as(p, &p->residual, &p->y));
}

cvy_problem cvy_dot_simplify(const cvy_problem *given)
{
    cvy_problem p = *given;
    cvy_fold_axes(&p);
    const int64_t elements = p.batch * p.groups * cvy_volume(p.in);
    if (!cvy_is_pooling(p.op) || elements % FEWEST_CHANNELS != 0 || !is_flat(&p, elements))
        return p;
    p.batch = p.in[CVY_D] = p.in[CVY_H] = p.out[CVY_D] = p.out[CVY_H] = 1;
    p.groups = cvy_gcd(elements, CVY_DOT_PANEL);
    p.in[CVY_W] = p.out[CVY_W] = elements / p.groups;
    p.x = p.y = p.residual = (cvy_strides){elements, 1, {elements, elements, p.groups}};
    return p;
}
