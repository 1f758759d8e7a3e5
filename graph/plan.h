/* A graph's plan: its program, with a solver for each layer and a place for each tensor. */
#ifndef CVY_GRAPH_PLAN_H
#define CVY_GRAPH_PLAN_H

#include <stdio.h>

#include "core/tensor_ops.h"
#include "dispatch/plan.h"
#include "graph/layers.h"

/* An input or an output. */
typedef struct cvy_port {
    cvy_footprint footprint;
    size_t alignment;
} cvy_port;

struct convoy_graph_plan {
    const convoy_context *context;
    const cvy_device *device; /* NULL for a GPU that is only described */
    convoy_device device_kind;
    uint64_t identity; /* of the graph */
    cvy_program program;
    cvy_layers layers;
    convoy_layout layout; /* of the inner tensors */
    int node_count, input_count, parameter_count, output_count;
    cvy_port *ports; /* the inputs and then the outputs */
    convoy_view *outputs;
    /* The nodes of step s are covered[first_covered[s]] and on, up to those of the next step. */
    convoy_value *covered;
    int *first_covered;
    char (*names)[CVY_NODE_NAME_SIZE]; /* by value */
    size_t workspace_bytes, packed_bytes;
    uint64_t weight_format;
};

/* Takes complete options, as the public call makes them. */
convoy_status cvy_graph_plan_create(const convoy_context *context, const convoy_graph *graph,
                                    const convoy_graph_plan_options *options,
                                    convoy_graph_plan **plan, cvy_reason *why);

double cvy_step_seconds(const convoy_graph_plan *plan, int step);
double cvy_graph_seconds(const convoy_graph_plan *plan);

convoy_status cvy_graph_pack(const convoy_graph_plan *plan, const convoy_graph_pack_args *args,
                             cvy_reason *why);
convoy_status cvy_graph_run(const convoy_graph_plan *plan, const convoy_graph_run_args *args,
                            cvy_reason *why);

/* One step, on arguments that a run has accepted. */
convoy_status cvy_graph_run_step(const convoy_graph_plan *plan, const convoy_graph_run_args *args,
                                 int step, cvy_reason *why);

/* What packing and running both need of their buffers. */
bool cvy_check_graph_memory(const convoy_graph_plan *plan, const void *packed,
                            const void *workspace, size_t workspace_bytes, cvy_reason *why);

static inline char *cvy_aligned_workspace(void *workspace)
{
    return workspace ? (char *)workspace + -(uintptr_t)workspace % CVY_WORKSPACE_ALIGNMENT : NULL;
}

static inline cvy_node_label cvy_plan_label(const convoy_graph_plan *plan, convoy_value value)
{
    return cvy_label_of(plan->names[value], value);
}

/* A step's solver, or the name of its pass. */
const char *cvy_step_name(const convoy_graph_plan *plan, int step);

/* The nodes that a step covers, with spaces between them. */
void cvy_write_covered(FILE *out, const convoy_graph_plan *plan, int step);
void cvy_write_graph_explanation(FILE *out, const convoy_graph_plan *plan);

#endif
