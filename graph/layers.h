/* The problems and plans of a program's layers. */
#ifndef CVY_GRAPH_LAYERS_H
#define CVY_GRAPH_LAYERS_H

#include "dispatch/plan.h"
#include "graph/program.h"

/* The plans are NULL for a step that is no layer. */
typedef struct cvy_graph_layer {
    convoy_plan *plan;
    bool borrowed;        /* an earlier layer has the same problem, and owns the plan */
    convoy_plan *summing; /* makes the filter of a layer that has absorbed upsampling */
    int parameter;        /* its filter's index, plus 1; 0 where it has none of the caller's */
    int sum_bias;         /* likewise for its s32 bias */
    size_t offset, sum_bias_offset; /* of both in the packed bytes */
} cvy_graph_layer;

typedef struct cvy_layers {
    cvy_graph_layer *of_step;
    int count;
    int *step_of_node; /* by value, for the layers' own nodes */
} cvy_layers;

/* Plans each layer at the tensors' present strides. `formats` is NULL, or has for each node the
 * weight format that its layer should read. After a failure too, the caller closes `layers`. */
convoy_status cvy_plan_layers(const cvy_query *query, const cvy_program *program,
                              const uint64_t *formats, cvy_layers *layers, cvy_reason *why);
void cvy_close_layers(cvy_layers *layers);

/* Whether a layer's scale or bias differs between images, as a gate on integers does. Its plan is
 * then for one image. */
static inline bool cvy_runs_by_image(const cvy_program *p, const cvy_graph_step *step)
{
    return p->tensors[step->slots[CVY_SLOT_SCALE]].view.size[0] > 1 ||
           p->tensors[step->slots[CVY_SLOT_BIAS]].view.size[0] > 1;
}

size_t cvy_sum_bias_bytes(const cvy_graph_layer *layer);

/* The bytes of workspace that packing a layer takes: first its filter, if that has to be made. */
size_t cvy_filter_bytes(const cvy_graph_layer *layer);
size_t cvy_packing_workspace(const cvy_graph_layer *layer);

#endif
