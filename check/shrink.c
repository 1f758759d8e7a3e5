/* Greedy shrinking over a numbered list of simplifications. */
#include "check/shrink.h"

#include <string.h>

#include "core/keys.h"
#include "core/text.h"

/* Each changes a problem, which may become invalid, and gives false once `step` is past its last.
 */
typedef bool (*simplifier)(convoy_problem *p, int step);

static bool drop_key(convoy_problem *p, int step)
{
    if (step >= CVY_KEY_COUNT)
        return false;
    const cvy_key *key = &cvy_keys[step];
    void *field = cvy_key_field(key, p);
    if (field == &p->y_layout)
        p->y_layout = p->layout;
    else if (field == &p->layout)
        p->layout = p->y_layout = CONVOY_LAYOUT_NCHW;
    else if (key->kind == CVY_KEY_CHOICE && field != &p->op && field != &p->pass)
        memset(field, 0, sizeof(int32_t));
    else if (key->kind == CVY_KEY_DIMS && field != p->x && field != p->w)
        memset(field, 0, sizeof p->x_strides);
    if (field == &p->alpha || !cvy_act_has_alpha(p->act))
        p->alpha = 0;
    if (field == &p->pre_alpha || !cvy_act_has_alpha(p->pre_act))
        p->pre_alpha = 0;
    if (p->act != CONVOY_ACT_CLIP)
        p->clip_min = p->clip_max = 0;
    return true;
}

static void remove_entry(int64_t *numbers, int count, int index)
{
    memmove(numbers + index, numbers + index + 1, (size_t)(count - index - 1) * sizeof *numbers);
    numbers[count - 1] = 0;
}

static bool drop_axis(convoy_problem *p, int axis)
{
    if (axis >= p->rank || p->rank == 1)
        return false;
    for (const cvy_key *key = cvy_keys; key < cvy_keys + CVY_KEY_COUNT; key++)
        if (key->kind == CVY_KEY_DIMS || key->kind == CVY_KEY_AXES)
            remove_entry(cvy_key_field(key, p), cvy_key_numbers(key, p->rank),
                         key->kind == CVY_KEY_DIMS ? 2 + axis : axis);
    p->rank--;
    return true;
}

/* To the least, to half, or by one. */
enum { LOWERINGS = 3 };

static void lower(int64_t *number, int64_t least, int how)
{
    if (*number > least)
        *number = how == 0 ? least : how == 1 ? (*number + least) / 2 : *number - 1;
}

static bool lower_channels(convoy_problem *p, int step)
{
    const bool up = p->op == CONVOY_OP_TRANSPOSED, pools = cvy_is_pooling(p->op);
    int64_t inputs = p->x[1] / p->groups, outputs = up ? p->w[1] : p->w[0] / p->groups;
    int64_t *const numbers[] = {&p->x[0], &p->groups, &inputs, &outputs};
    if (step >= 4 * LOWERINGS)
        return false;
    lower(numbers[step / LOWERINGS], 1, step % LOWERINGS);
    p->x[1] = p->groups * inputs;
    if (!pools) {
        p->w[0] = p->groups * (up ? inputs : outputs);
        p->w[1] = up ? outputs : inputs;
    }
    return true;
}

static bool lower_on_axis(convoy_problem *p, int step)
{
    enum { POSITIVE = 4, NUMBERS = 7, BOTH_PADS = NUMBERS };
    const int a = step / LOWERINGS % p->rank, which = step / LOWERINGS / p->rank;
    int64_t *const numbers[NUMBERS] = {&p->x[2 + a],         &p->kernel[a], &p->stride[a],
                                       &p->dilation[a],      &p->pad[a],    &p->pad_end[a],
                                       &p->output_padding[a]};
    if (which > BOTH_PADS)
        return false;
    if (which == BOTH_PADS)
        lower(&p->pad_end[a], 0, step % LOWERINGS);
    lower(which == BOTH_PADS ? &p->pad[a] : numbers[which], which < POSITIVE, step % LOWERINGS);
    if (!cvy_is_pooling(p->op))
        p->w[2 + a] = p->kernel[a];
    return true;
}

convoy_problem cvy_shrink(const convoy_problem *normal, cvy_still_fails fails, void *argument)
{
    static const simplifier simplifiers[] = {drop_axis, lower_channels, drop_key, lower_on_axis};
    convoy_problem best = *normal;
    for (bool changed = true; changed;) {
        changed = false;
        for (size_t i = 0; i < sizeof simplifiers / sizeof *simplifiers; i++)
            for (int step = 0;; step++) {
                convoy_problem draft = best, simpler;
                cvy_reason why;
                if (!simplifiers[i](&draft, step))
                    break;
                if (cvy_normalise(&draft, &simpler, &why) == CONVOY_OK &&
                    strcmp(cvy_format(&simpler, false).text, cvy_format(&best, false).text) != 0 &&
                    fails(argument, &simpler)) {
                    best = simpler;
                    changed = true;
                }
            }
    }
    return best;
}
