/* Two tensors share a byte where an offset in one, less an offset in the other, is the distance
 * between them. Counting the second tensor's offsets back from its end turns that difference into a
 * sum, so the question is whether the repeats of both can add up to a value in a short interval. */
#include "core/footprint.h"

#include "core/arith.h"

enum { MAX_REPEATS = 2 * CONVOY_MAX_DIMS };

/* Repeats by rising step. Entry i of the other arrays covers repeats 0 to i. */
typedef struct sum {
    int count;
    cvy_repeat repeats[MAX_REPEATS];
    int64_t reach[MAX_REPEATS], divisor[MAX_REPEATS];
} sum;

cvy_footprint cvy_footprint_of(const cvy_view *view, int64_t element_bytes)
{
    cvy_footprint f = {.span = cvy_view_span(view) * element_bytes, .run = element_bytes};
    for (int i = 0; i < view->dims; i++)
        if (view->size[i] > 1 && view->stride[i] > 0)
            f.repeats[f.count++] = (cvy_repeat){view->stride[i] * element_bytes, view->size[i] - 1};
    return f;
}

static void insert_repeats(sum *s, const cvy_footprint *f)
{
    for (int i = 0; i < f->count; i++) {
        int at = s->count++;
        for (; at > 0 && s->repeats[at - 1].step > f->repeats[i].step; at--)
            s->repeats[at] = s->repeats[at - 1];
        s->repeats[at] = f->repeats[i];
    }
}

/* Takes in an outer repeat if the two together leave no multiple of the inner step out. */
static bool absorb(cvy_repeat *inner, cvy_repeat outer)
{
    if (outer.step % inner->step != 0 || outer.step / inner->step > inner->last + 1)
        return false;
    inner->last += outer.step / inner->step * outer.last;
    return true;
}

/* Merges what it can, into `slack` too, which has a step of one byte. */
static void simplify(sum *s, cvy_repeat *slack)
{
    int kept = 0;
    for (int i = 0; i < s->count; i++) {
        bool merged = absorb(slack, s->repeats[i]);
        for (int j = kept - 1; j >= 0 && !merged; j--)
            merged = absorb(&s->repeats[j], s->repeats[i]);
        if (!merged)
            s->repeats[kept++] = s->repeats[i];
    }
    s->count = kept;
    for (int i = 0; i < kept; i++) {
        s->reach[i] = s->repeats[i].step * s->repeats[i].last + (i ? s->reach[i - 1] : 0);
        s->divisor[i] = cvy_gcd(s->repeats[i].step, i ? s->divisor[i - 1] : 0);
    }
}

/* Whether repeats 0 to `top` have a sum in [low, high]. Where each step exceeds the reach of its
 * tensor's smaller ones, as in any slice, only two or three offsets of a repeat are in range. */
static bool reaches(const sum *s, int top, int64_t low, int64_t high)
{
    if (top < 0)
        return low <= 0 && high >= 0;
    if (cvy_floor_div(high, s->divisor[top]) * s->divisor[top] < low)
        return false;
    const cvy_repeat r = s->repeats[top];
    const int64_t first = cvy_max(0, cvy_ceil_div(low - (top ? s->reach[top - 1] : 0), r.step));
    const int64_t last = cvy_min(r.last, cvy_floor_div(high, r.step));
    for (int64_t i = first; i <= last; i++)
        if (reaches(s, top - 1, low - i * r.step, high - i * r.step))
            return true;
    return false;
}

bool cvy_footprints_meet(const cvy_footprint *a, const cvy_footprint *b, int64_t distance)
{
    if (a->span == 0 || b->span == 0)
        return false;
    sum s = {0};
    cvy_repeat slack = {1, a->run - 1 + b->run - 1};
    insert_repeats(&s, a);
    insert_repeats(&s, b);
    simplify(&s, &slack);
    const int64_t target = distance + b->span - 1;
    return reaches(&s, s.count - 1, target - slack.last, target);
}
