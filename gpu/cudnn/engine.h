/* cuDNN's engines: which ones it suggests for a graph, and one made ready to run. */
#ifndef CVY_GPU_CUDNN_ENGINE_H
#define CVY_GPU_CUDNN_ENGINE_H

#include "gpu/cudnn/graph.h"
#include "gpu/gradient/join.h"

enum { CVY_CUDNN_KNOBS = 16, CVY_CUDNN_CONFIGS = 128 };

/* How an engine came to be listed. */
enum { CVY_CUDNN_SUGGESTED, CVY_CUDNN_FALLBACK, CVY_CUDNN_PRESENT };

/* An engine and its settings on a route. It has no padding bytes, and fits a candidate's choice. */
typedef struct cvy_cudnn_config {
    cvy_cudnn_route route;
    int32_t engine;
    uint32_t notes; /* a bit for each cudnnBackendNumericalNote_t */
    bool compiled;  /* at run time, which takes up to a second */
    uint8_t source;
    uint8_t rank; /* among those of its route */
    uint8_t knob_count;
    uint8_t knob[CVY_CUDNN_KNOBS];
    int32_t value[CVY_CUDNN_KNOBS];
} cvy_cudnn_config;

static inline bool cvy_cudnn_notes(const cvy_cudnn_config *c, cudnnBackendNumericalNote_t note)
{
    return c->notes >> note & 1;
}

typedef struct cvy_cudnn_configs {
    int count;
    cvy_cudnn_config all[CVY_CUDNN_CONFIGS];
} cvy_cudnn_configs;

/* Lists what the problem's math admits, likeliest first: the heuristic's choices, its fallbacks,
 * and with `every` the remaining engines at their default settings. */
void cvy_cudnn_suggest(const cvy_problem *p, const cvy_cudnn_layer *layer, cudnnHandle_t handle,
                       bool every, cvy_cudnn_configs *configs);

typedef struct cvy_cudnn_engine {
    cvy_cudnn_layer layer;
    cvy_cudnn_config config;
    size_t workspace_bytes;
    cvy_cudnn_objects objects;
    cvy_cudnn_object plan;
    cudnnPoolingDescriptor_t pooling; /* these three for the legacy route */
    cudnnTensorDescriptor_t x, y;
    bool backward;
    /* cuDNN's own call would round dbias to dy's type, so it gets our pass for that. */
    cvy_dw_bias bias;
    cvy_dw_join bias_join;
} cvy_cudnn_engine;

cudnnStatus_t cvy_cudnn_build(const cvy_problem *p, const cvy_cudnn_layer *layer,
                              const cvy_cudnn_config *config, cudnnHandle_t handle,
                              cvy_cudnn_engine **engine);
/* Tensors that the graph lacks are NULL. */
cudnnStatus_t cvy_cudnn_execute(const cvy_cudnn_engine *engine, cudnnHandle_t handle,
                                void *const tensors[CVY_CUDNN_ROLES], void *workspace);
void cvy_cudnn_release(cvy_cudnn_engine *engine);

#endif
