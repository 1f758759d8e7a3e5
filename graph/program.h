/* A graph at one set of sizes, as steps over tensors. Each element of a tensor is written once. */
#ifndef CVY_GRAPH_PROGRAM_H
#define CVY_GRAPH_PROGRAM_H

#include "core/tensor_ops.h"
#include "graph/tables.h"

typedef enum cvy_space { CVY_IN_WORKSPACE, CVY_IN_INPUT, CVY_IN_OUTPUT, CVY_IN_PACKED } cvy_space;

/* Tensors, steps and terms go by their indices, and 0 stands for none. A vector of f32 for each
 * image has two axes. A tensor without a parent is a *root*, and has memory of its own. */
typedef struct cvy_graph_tensor {
    cvy_view view;
    convoy_dtype dtype;
    cvy_space space;
    int index;        /* of the input or output */
    bool has_strides; /* the caller's, which the plan may not choose */
    int parent;       /* this is the part of it that starts at `origin` */
    int64_t origin[CONVOY_MAX_DIMS];
    size_t offset; /* in bytes, within its space */
    int term;      /* what a packed vector holds */
    int producer;  /* the step that writes all of it */
    int uses;      /* by nodes and as an output */
} cvy_graph_tensor;

/* The tensors of a step, of which it writes those from CVY_SLOT_Y on. */
typedef enum cvy_slot {
    CVY_SLOT_X,
    CVY_SLOT_FACTOR,
    CVY_SLOT_RESIDUAL,
    CVY_SLOT_SCALE,
    CVY_SLOT_BIAS,
    CVY_SLOT_SLOPE,
    CVY_SLOT_PRE_SCALE,
    CVY_SLOT_PRE_BIAS,
    CVY_SLOT_X_ZERO,
    CVY_SLOT_FILTER_VECTOR, /* packing makes the filter with its help */
    CVY_SLOT_Y,
    CVY_SLOT_SECOND, /* a layer's statistics, or a norm's biases beside its scales */
    CVY_SLOTS
} cvy_slot;

/* All but the first three are operations of core/tensor_ops.h. */
typedef enum cvy_graph_step_kind {
    CVY_LAYER,
    CVY_SPREAD, /* upsampling or a pixel shuffle: an element-wise pass for each phase of y */
    CVY_LOOKUP, /* a table, from bytes to bytes */
    CVY_ELEMENTWISE,
    CVY_MOMENTS,
    CVY_NORM_FACTORS,
    CVY_CHANNEL_NORM
} cvy_graph_step_kind;

typedef struct cvy_step_activation {
    convoy_act act;
    float alpha, clip_min, clip_max;
} cvy_step_activation;

/* What an integer q stands for: scale * (q - zero). All zero for a float. */
typedef struct cvy_grid {
    float scale;
    int64_t zero;
} cvy_grid;

typedef struct cvy_graph_step {
    cvy_graph_step_kind kind;
    convoy_value node;
    int slots[CVY_SLOTS];
    cvy_step_activation pre, post;
    int absorbed_by; /* the step that does its work now */
    /* A layer. `sum` is the tensor that it would give without an epilogue. */
    int sum;
    convoy_value pad, upsample; /* nodes that it has absorbed */
    cvy_grid x_grid, y_grid, residual_grid;
    int table; /* of a lookup */
               /* A spread. */
    int64_t factors[CVY_AXES];
    bool shuffles;
    /* A norm. */
    int64_t groups;
    bool centred;
    float epsilon;
} cvy_graph_step;

/* One operation of a formula (core/formula.h), or one of its operands. */
typedef struct cvy_term {
    int step;        /* CVY_STEP_ADD and so on; 0 for an operand */
    int left, right; /* `right` is 0 under a square root */
    /* An operand is a parameter, a packed vector, or else the number. */
    int parameter; /* its index, plus 1 */
    int tensor;
    float number;
    convoy_dtype dtype;
    int64_t length;
    int steps, operands, depth; /* of the whole formula */
    int round;                  /* the vectors that it reads come from earlier rounds */
} cvy_term;

/* The arrays have room for all that lowering can add. Counts include the unused first entries. */
typedef struct cvy_program {
    const convoy_graph *graph; /* this and `shapes` last only while planning */
    const cvy_view *shapes;
    cvy_graph_tensor *tensors;
    cvy_graph_step *steps;
    cvy_term *terms;
    uint8_t (*tables)[CVY_BYTE_VALUES];
    int tensor_count, step_count, term_count, table_count;
    int *step_of; /* by value: the step that covers that node */
    int *outputs; /* their tensors */
} cvy_program;

bool cvy_program_open(cvy_program *program, const convoy_graph *graph, const cvy_view *shapes);
void cvy_program_close(cvy_program *program);

/* A root in the workspace. */
int cvy_new_tensor(cvy_program *program, const cvy_view *shape, convoy_dtype dtype);
int cvy_new_vector(cvy_program *program, int64_t images, int64_t length);

/* Appends a step, which becomes the producer of what it writes. */
int cvy_add_step(cvy_program *program, const cvy_graph_step *step);

/* Adds the place of a tensor within its root to `origin`, which may be NULL. */
int cvy_root_of(const cvy_program *program, int tensor, int64_t origin[CONVOY_MAX_DIMS]);

/* The step that writes a tensor which has no other use than the one at hand, or NULL. */
cvy_graph_step *cvy_sole_source(const cvy_program *program, int tensor);

/* A tensor's strides where it is read at another's size: 0 along the axes that broadcast. */
cvy_view cvy_broadcast_view(const cvy_view *tensor, const cvy_view *to);

/* The dense layout that a view is nearest to. */
convoy_layout cvy_layout_of(const cvy_view *view);

/* With three spatial axes, as kernels take them. */
cvy_extent cvy_extent_of(const cvy_view *view);
cvy_strides cvy_strides_of(const cvy_view *view);

#endif
