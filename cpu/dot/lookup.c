/* Cuts a lookup into runs of neighbouring bytes, and those into tasks. */
#include "cpu/dot/lookup.h"

#include "core/arith.h"
#include "cpu/parallel.h"

enum { TASK_BYTES = 1 << 16 };

/* Axes from the innermost in y, with those merged that follow one another in both tensors. */
typedef struct {
    const cvy_lookup *op;
    const cvy_lookup_ops *kernel;
    int dims;
    int64_t size[CONVOY_MAX_DIMS + 1], x[CONVOY_MAX_DIMS + 1], y[CONVOY_MAX_DIMS + 1];
    int64_t elements;
} lookup_run;

static void order_axes(lookup_run *r)
{
    const cvy_view *x = r->op->x_view, *y = r->op->y_view;
    r->dims = 1;
    r->size[0] = r->x[0] = r->y[0] = 1;
    for (int64_t inner = 0;;) {
        int next = -1;
        for (int d = 0; d < y->dims; d++)
            if (y->size[d] > 1 && y->stride[d] > inner &&
                (next < 0 || y->stride[d] < y->stride[next]))
                next = d;
        if (next < 0)
            return;
        inner = y->stride[next];
        int last = r->dims - 1;
        if (inner != r->size[last] * r->y[last] || x->stride[next] != r->size[last] * r->x[last]) {
            last = r->size[last] > 1 ? r->dims++ : last;
            r->size[last] = 1;
            r->x[last] = x->stride[next];
            r->y[last] = inner;
        }
        r->size[last] *= y->size[next];
    }
}

static void run_task(void *argument, int64_t task, int worker)
{
    (void)worker;
    const lookup_run r = *(const lookup_run *)argument;
    const uint8_t *const table = r.op->table;
    const int64_t end = cvy_min((task + 1) * TASK_BYTES, r.elements);
    for (int64_t index = task * TASK_BYTES, count; index < end; index += count) {
        const uint8_t *x = r.op->x;
        uint8_t *y = r.op->y;
        count = cvy_min(r.size[0] - index % r.size[0], end - index);
        for (int64_t d = 0, rest = index; d < r.dims; rest /= r.size[d++]) {
            x += rest % r.size[d] * r.x[d];
            y += rest % r.size[d] * r.y[d];
        }
        if (r.x[0] == 1 && r.y[0] == 1)
            r.kernel->run(table, x, y, count);
        else
            for (int64_t i = 0; i < count; i++)
                y[i * r.y[0]] = table[x[i * r.x[0]]];
    }
}

void cvy_cpu_look_up(const cvy_device *cpu, const cvy_lookup *op)
{
    lookup_run r = {op, CVY_ISA_PICK(cvy_lookups, cpu->isa),
                    .elements = cvy_view_elements(op->y_view)};
    order_axes(&r);
    const int64_t tasks = cvy_ceil_div(r.elements, TASK_BYTES);
    cvy_parallel_for(&cpu->pool, (int)cvy_clamp(tasks / 2, 1, cpu->pool.threads), tasks, run_task,
                     &r);
}
