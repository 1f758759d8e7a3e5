/* Lays out the packed vectors and the workspace. */
#include "graph/memory.h"

#include <stdlib.h>
#include <string.h>

#include "core/arith.h"
#include "core/element.h"
#include "core/solver.h"
#include "graph/shapes.h"

static size_t bytes_of(const cvy_graph_tensor *t)
{
    return cvy_workspace_round((size_t)(cvy_view_elements(&t->view) * cvy_element_bytes(t->dtype)));
}

size_t cvy_place_constants(cvy_program *p)
{
    for (const cvy_graph_step *step = p->steps + 1; step < p->steps + p->step_count; step++)
        for (int slot = 0; slot < CVY_SLOTS; slot++)
            if (p->tensors[step->slots[slot]].term)
                p->tensors[step->slots[slot]].uses = 1;
    size_t end = 0;
    for (cvy_graph_tensor *t = p->tensors + 1; t < p->tensors + p->tensor_count; t++)
        if (t->term && t->uses) {
            t->offset = end;
            end += bytes_of(t);
        }
    return end;
}

typedef struct {
    cvy_program *program;
    int *root, *last_step; /* by tensor; the latter only for roots */
    int *live;             /* the roots that hold memory, by rising offset */
    int live_count;
    size_t start, end;
} arena;

static bool is_live(const arena *a, int root)
{
    for (int i = 0; i < a->live_count; i++)
        if (a->live[i] == root)
            return true;
    return false;
}

/* The smallest gap that fits, or else the top. */
static void allocate(arena *a, int root)
{
    cvy_graph_tensor *tensors = a->program->tensors;
    const size_t bytes = bytes_of(&tensors[root]);
    size_t free_from = a->start, best_gap = SIZE_MAX, best_offset = 0;
    int place = a->live_count;
    for (int i = 0; i < a->live_count; i++) {
        const cvy_graph_tensor *next = &tensors[a->live[i]];
        const size_t gap = next->offset - free_from;
        if (gap >= bytes && gap < best_gap) {
            best_gap = gap;
            best_offset = free_from;
            place = i;
        }
        free_from = next->offset + bytes_of(next);
    }
    tensors[root].offset = place < a->live_count ? best_offset : free_from;
    memmove(a->live + place + 1, a->live + place, sizeof(int) * (size_t)(a->live_count++ - place));
    a->live[place] = root;
    a->end = (size_t)cvy_max((int64_t)a->end, (int64_t)(tensors[root].offset + bytes));
}

/* Whether the step may write y over the tensor in that slot, which is then still in the cache. */
static bool may_overwrite(const arena *a, int index, cvy_slot slot)
{
    const cvy_graph_step *step = &a->program->steps[index];
    const int read = step->slots[slot], written = step->slots[CVY_SLOT_Y];
    const cvy_graph_tensor *old = &a->program->tensors[read], *y = &a->program->tensors[written];
    const bool element_by_element = step->kind == CVY_ELEMENTWISE || step->kind == CVY_LOOKUP ||
                                    step->kind == CVY_CHANNEL_NORM || slot != CVY_SLOT_X;
    if (!element_by_element || a->root[read] != read || a->root[written] != written ||
        a->last_step[read] != index || old->dtype != y->dtype ||
        !cvy_same_shape(&old->view, &y->view) ||
        memcmp(old->view.stride, y->view.stride, sizeof y->view.stride) != 0)
        return false;
    for (int other = 0; other < CVY_SLOTS; other++)
        if (other != (int)slot && a->root[step->slots[other]] == read)
            return false;
    return true;
}

static bool take_over(arena *a, int index)
{
    const int *slots = a->program->steps[index].slots;
    for (cvy_slot slot = CVY_SLOT_X; slot <= CVY_SLOT_RESIDUAL; slot++)
        for (int i = 0; i < a->live_count; i++)
            if (a->live[i] == slots[slot] && may_overwrite(a, index, slot)) {
                a->program->tensors[slots[CVY_SLOT_Y]].offset =
                    a->program->tensors[slots[slot]].offset;
                a->live[i] = slots[CVY_SLOT_Y];
                return true;
            }
    return false;
}

static void place_results(arena *a, int index)
{
    for (int slot = CVY_SLOT_Y; slot < CVY_SLOTS; slot++) {
        const int root = a->root[a->program->steps[index].slots[slot]];
        if (a->program->tensors[root].space == CVY_IN_WORKSPACE && !is_live(a, root) &&
            !(slot == CVY_SLOT_Y && take_over(a, index)))
            allocate(a, root);
    }
    int kept = 0;
    for (int i = 0; i < a->live_count; i++)
        if (a->last_step[a->live[i]] > index)
            a->live[kept++] = a->live[i];
    a->live_count = kept;
}

static void place_part(cvy_program *p, int index)
{
    int64_t origin[CONVOY_MAX_DIMS] = {0}, elements = 0;
    const cvy_graph_tensor *root = &p->tensors[cvy_root_of(p, index, origin)];
    cvy_graph_tensor *part = &p->tensors[index];
    for (int d = 0; d < root->view.dims; d++)
        elements += origin[d] * root->view.stride[d];
    part->offset = root->offset + (size_t)(elements * cvy_element_bytes(root->dtype));
    part->space = root->space;
    part->index = root->index;
}

bool cvy_place_tensors(cvy_program *p, size_t *end)
{
    const size_t count = (size_t)p->tensor_count;
    int *numbers = calloc(3 * count, sizeof *numbers);
    if (!numbers)
        return false;
    arena a = {p, numbers, numbers + count, numbers + 2 * count, .start = *end, .end = *end};
    for (int t = 1; t < p->tensor_count; t++)
        a.root[t] = cvy_root_of(p, t, NULL);
    for (int s = 1; s < p->step_count; s++)
        for (int slot = 0; slot < CVY_SLOTS; slot++)
            a.last_step[a.root[p->steps[s].slots[slot]]] = s;
    for (int s = 1; s < p->step_count; s++)
        place_results(&a, s);
    for (int t = 1; t < p->tensor_count; t++)
        if (p->tensors[t].parent)
            place_part(p, t);
    free(numbers);
    *end = a.end;
    return true;
}
