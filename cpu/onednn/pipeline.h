/* A layer as a short list of oneDNN primitives: conversions, the layer itself, its epilogue. */
#ifndef CVY_CPU_ONEDNN_PIPELINE_H
#define CVY_CPU_ONEDNN_PIPELINE_H

#include <stdatomic.h>

#include "core/solver.h"
#include "cpu/onednn/api.h"

/* The layouts in which the layer reads x and writes y. */
typedef enum cvy_dnnl_forms {
    CVY_DNNL_CHANNELS_LAST,
    CVY_DNNL_CHOSEN,   /* by oneDNN */
    CVY_DNNL_CALLERS,  /* as the tensors lie */
    CVY_DNNL_CHOSEN_Y, /* x as it lies: oneDNN has kernels for a network's first layer */
    CVY_DNNL_FORMS
} cvy_dnnl_forms;

typedef enum cvy_dnnl_fusion {
    CVY_DNNL_FUSED,  /* post-ops, of which one reads the residual */
    CVY_DNNL_SUMMED, /* post-ops, with the residual copied into the output first */
    CVY_DNNL_SPLIT,  /* one pass over y afterwards */
    CVY_DNNL_FUSIONS
} cvy_dnnl_fusion;

/* All that tells one pipeline for a problem from another. */
typedef struct cvy_dnnl_route {
    cvy_dnnl_forms forms;
    cvy_dnnl_fusion fusion;
    int implementation;
    bool lifted; /* one spatial axis, described as two */
    bool winograd;
    bool format_is_fixed; /* by the caller */
    cvy_dnnl_md_ref held; /* how the weights are packed already; NULL to let oneDNN choose */
} cvy_dnnl_route;

typedef enum cvy_dnnl_home {
    CVY_DNNL_X,
    CVY_DNNL_PACKED,
    CVY_DNNL_SCALE,
    CVY_DNNL_BIAS,
    CVY_DNNL_RESIDUAL,
    CVY_DNNL_Y,
    CVY_DNNL_DY,
    CVY_DNNL_DX,
    CVY_DNNL_DW,
    CVY_DNNL_DBIAS,
    CVY_DNNL_QUANTIZATION, /* the pipeline's own */
    CVY_DNNL_WORKSPACE,
    CVY_DNNL_SAVED_RESIDUAL /* the residual, or its copy in the workspace where it is y itself */
} cvy_dnnl_home;

typedef struct cvy_dnnl_tensor {
    cvy_dnnl_md_ref md;
    cvy_dnnl_home home;
    size_t offset; /* in the workspace, or in cvy_quantization */
} cvy_dnnl_tensor;

/* When a step runs: some depend on whether the residual is y itself. */
typedef enum cvy_dnnl_when { CVY_DNNL_ALWAYS, CVY_DNNL_IN_PLACE, CVY_DNNL_APART } cvy_dnnl_when;

enum { CVY_DNNL_STEPS = 6, CVY_DNNL_OPERANDS = 12, CVY_DNNL_MDS = 24 };

typedef struct cvy_dnnl_step {
    dnnl_primitive_desc_t pd;
    dnnl_primitive_t primitive;
    const char *job;
    bool converts_layout;
    cvy_dnnl_when when;
    int operands, roles[CVY_DNNL_OPERANDS];
    cvy_dnnl_tensor tensors[CVY_DNNL_OPERANDS];
} cvy_dnnl_step;

/* The objects that one run at a time points at its tensors. */
typedef struct cvy_dnnl_handles {
    dnnl_stream_t stream;
    dnnl_exec_arg_t args[CVY_DNNL_STEPS][CVY_DNNL_OPERANDS];
} cvy_dnnl_handles;

typedef struct cvy_dnnl_pipeline {
    dnnl_engine_t engine;
    dnnl_status_t status; /* the first failure while building */
    int step_count, md_count;
    cvy_dnnl_step steps[CVY_DNNL_STEPS];
    cvy_dnnl_md mds[CVY_DNNL_MDS];
    cvy_dnnl_md_ref plain_weights, packed_weights; /* NULL for a pooling */
    /* A gradient packs for every run, so its reorder reads w itself and is compiled once. */
    cvy_dnnl_md_ref callers_weights;
    struct cvy_dnnl_pipeline *packer;
    const char *implementation, *x_layout, *y_layout;
    cvy_quantization quantization;
    size_t workspace_bytes;
    size_t moved_bytes; /* read and written by the steps around the layer */
    cvy_dnnl_handles handles;
    atomic_bool handles_taken;
} cvy_dnnl_pipeline;

/* Describes the steps, which compiles nothing. The pipeline needs destroying even on failure. */
dnnl_status_t cvy_dnnl_build(cvy_dnnl_pipeline *line, const cvy_problem *p, int rank,
                             const cvy_dnnl_route *route, dnnl_engine_t engine);
dnnl_status_t cvy_dnnl_compile(cvy_dnnl_pipeline *line);
dnnl_status_t cvy_dnnl_pack(const cvy_dnnl_pipeline *line, const cvy_problem *p, const void *w,
                            void *packed);
/* Threads may call this at once. */
dnnl_status_t cvy_dnnl_run(cvy_dnnl_pipeline *line, const cvy_args *args);
dnnl_status_t cvy_dnnl_conversion_share(const cvy_dnnl_pipeline *line, const cvy_args *args,
                                        double *share);
void cvy_dnnl_destroy(cvy_dnnl_pipeline *line);

#endif
