/* A part is a group of nodes that the runtime replaces with one, and Convoy runs as one graph. */
#ifndef CVY_ORT_PART_H
#define CVY_ORT_PART_H

#include "plugins/onnxruntime/partition.h"
#include "plugins/onnxruntime/session.h"

/* An input, a parameter or an output of the graph. */
typedef struct cvy_ort_port {
    char *name;
    size_t index; /* among the fused node's inputs, or its outputs */
    cvy_ort_shape declared;
    cvy_ort_form form; /* of an input or an output */
    bool constant;
    bool converted; /* the model has int32, and the graph f32 */
    void *copy;     /* of a constant that is converted, or in a part that packs on each run */
} cvy_ort_port;

typedef struct cvy_ort_ports {
    cvy_ort_port *at;
    int count;
} cvy_ort_ports;

typedef struct cvy_ort_plan cvy_ort_plan;

typedef struct cvy_ort_part {
    cvy_ort_compute_calls calls; /* first, since the runtime knows a part by this */
    struct cvy_ort_part *next;
    cvy_ort_session *session;
    int number;     /* in the report */
    size_t node_id; /* of one of its nodes */
    convoy_graph *graph;
    cvy_ort_ports inputs, parameters, outputs;
    bool varying, fixed; /* as for a unit */
    /* The plan for the declared or plausible sizes. All others read the weights that it packs. */
    cvy_ort_plan *first;
    void *packed;
    pthread_mutex_t lock; /* of `recent`, and its plans' holders */
    cvy_ort_plan *recent;
} cvy_ort_part;

/* Builds the graph of the group that starts at this node, and plans it. */
convoy_status cvy_ort_part_create(cvy_ort_session *session, const cvy_ort_translation *t,
                                  const cvy_ort_groups *groups, int first, cvy_ort_part **part);
void cvy_ort_part_destroy(cvy_ort_part *part);

#endif
