/* cuDNN's engines: which ones it suggests for a graph, and one made ready to run. */
#include "gpu/cudnn/engine.h"

#include <stdlib.h>
#include <string.h>

#include "core/arith.h"

enum { MAX_NOTES = 32 };

_Static_assert(sizeof(cvy_cudnn_config) == sizeof(int64_t[CVY_CHOICE_WORDS]), "fills a choice");

/* The graph API has no setting for precision: it is chosen by leaving engines out. */
static bool math_admits(const cvy_problem *p, const cvy_cudnn_config *c)
{
    if (cvy_cudnn_notes(c, CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS))
        return false;
    if (cvy_cudnn_notes(c, CUDNN_NUMERICAL_NOTE_TENSOR_CORE) && p->dtype == CONVOY_F32 &&
        p->math != CONVOY_MATH_TF32)
        return false;
    /* Such an engine adds its products into the result atomically, and so in its type. */
    if (cvy_cudnn_operation_of(p) != CVY_CUDNN_FORWARD && p->dtype != CONVOY_F32 &&
        cvy_cudnn_notes(c, CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC))
        return false;
    return p->math != CONVOY_MATH_DIRECT || !(cvy_cudnn_notes(c, CUDNN_NUMERICAL_NOTE_WINOGRAD) ||
                                              cvy_cudnn_notes(c, CUDNN_NUMERICAL_NOTE_FFT));
}

static void read_engine(cvy_cudnn_objects *o, cvy_cudnn_object engine, cvy_cudnn_config *c)
{
    int64_t index = 0;
    cvy_cudnn_get(o, engine, CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64, 1, &index);
    c->engine = (int32_t)index;
    cudnnBackendNumericalNote_t notes[MAX_NOTES];
    int64_t count =
        cvy_cudnn_get(o, engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                      CUDNN_NUMERICAL_NOTE_TYPE_COUNT, notes);
    for (int64_t i = 0; i < count; i++)
        c->notes |= (int)notes[i] < MAX_NOTES ? 1U << notes[i] : 0;
    cudnnBackendBehaviorNote_t habits[MAX_NOTES];
    count = cvy_cudnn_get(o, engine, CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE,
                          CUDNN_BEHAVIOR_NOTE_TYPE_COUNT, habits);
    for (int64_t i = 0; i < count; i++)
        c->compiled |= habits[i] == CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION;
}

/* Results that are descriptors go into ones that the caller has made. */
static int64_t get_objects(cvy_cudnn_objects *o, cvy_cudnn_object from,
                           cudnnBackendAttributeName_t name, cudnnBackendDescriptorType_t type,
                           int64_t capacity, cvy_cudnn_object *objects)
{
    for (int64_t i = 0; i < capacity; i++)
        objects[i] = cvy_cudnn_create(o, type);
    return cvy_cudnn_get(o, from, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, capacity, (void *)objects);
}

static bool read_config(cvy_cudnn_object config, cvy_cudnn_config *c)
{
    cvy_cudnn_objects o = {0};
    cvy_cudnn_object engine, knobs[CVY_CUDNN_KNOBS];
    get_objects(&o, config, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1,
                &engine);
    read_engine(&o, engine, c);
    c->knob_count =
        (uint8_t)get_objects(&o, config, CUDNN_ATTR_ENGINECFG_KNOB_CHOICES,
                             CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR, CVY_CUDNN_KNOBS, knobs);
    for (int i = 0; i < c->knob_count; i++) {
        cudnnBackendKnobType_t type = 0;
        int64_t value = 0;
        cvy_cudnn_get(&o, knobs[i], CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, CUDNN_TYPE_KNOB_TYPE, 1,
                      &type);
        cvy_cudnn_get(&o, knobs[i], CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE, CUDNN_TYPE_INT64, 1, &value);
        c->knob[i] = (uint8_t)type;
        c->value[i] = (int32_t)cvy_min(value, INT32_MAX);
    }
    const bool ok = !o.status;
    cvy_cudnn_destroy(&o);
    return ok;
}

static bool adds_nothing(const cvy_cudnn_config *c, const cvy_cudnn_config *known)
{
    return c->engine == known->engine && (c->source == CVY_CUDNN_PRESENT ||
                                          (memcmp(c->knob, known->knob, sizeof c->knob) == 0 &&
                                           memcmp(c->value, known->value, sizeof c->value) == 0));
}

static void keep(const cvy_problem *p, cvy_cudnn_config *c, cvy_cudnn_configs *configs)
{
    for (int i = 0; i < configs->count; i++)
        if (adds_nothing(c, &configs->all[i]))
            return;
    c->rank = (uint8_t)configs->count;
    if (configs->count < CVY_CUDNN_CONFIGS && math_admits(p, c))
        configs->all[configs->count++] = *c;
}

static void ask_heuristic(const cvy_problem *p, cvy_cudnn_route route, cvy_cudnn_object graph,
                          cudnnBackendHeurMode_t mode, cvy_cudnn_configs *configs)
{
    cvy_cudnn_objects o = {0};
    cvy_cudnn_object heuristic = cvy_cudnn_create(&o, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    cvy_cudnn_link(&o, heuristic, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph);
    cvy_cudnn_set(&o, heuristic, CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, 1, &mode);
    cvy_cudnn_finalize(&o, heuristic);
    cvy_cudnn_object results[CVY_CUDNN_CONFIGS];
    int64_t count = cvy_cudnn_get(&o, heuristic, CUDNN_ATTR_ENGINEHEUR_RESULTS,
                                  CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, NULL);
    if (count > 0)
        count = get_objects(&o, heuristic, CUDNN_ATTR_ENGINEHEUR_RESULTS,
                            CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, cvy_min(count, CVY_CUDNN_CONFIGS),
                            results);
    for (int64_t i = 0; i < count; i++) {
        cvy_cudnn_config c = {.route = route,
                              .source = mode == CUDNN_HEUR_MODE_FALLBACK ? CVY_CUDNN_FALLBACK
                                                                         : CVY_CUDNN_SUGGESTED};
        if (read_config(results[i], &c))
            keep(p, &c, configs);
    }
    cvy_cudnn_destroy(&o);
}

static cvy_cudnn_object engine_at(cvy_cudnn_objects *o, cvy_cudnn_object graph, int64_t index)
{
    cvy_cudnn_object engine = cvy_cudnn_create(o, CUDNN_BACKEND_ENGINE_DESCRIPTOR);
    cvy_cudnn_link(o, engine, CUDNN_ATTR_ENGINE_OPERATION_GRAPH, graph);
    cvy_cudnn_set(o, engine, CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64, 1, &index);
    return cvy_cudnn_finalize(o, engine);
}

void cvy_cudnn_suggest(const cvy_problem *p, const cvy_cudnn_layer *layer, cudnnHandle_t handle,
                       bool every, cvy_cudnn_configs *configs)
{
    configs->count = 0;
    if (layer->route.legacy) {
        configs->all[configs->count++] = (cvy_cudnn_config){.route = layer->route};
        return;
    }
    cvy_cudnn_objects o = {0};
    cvy_cudnn_object graph = cvy_cudnn_graph(&o, p, layer, handle);
    if (!o.status) {
        ask_heuristic(p, layer->route, graph, CUDNN_HEUR_MODE_A, configs);
        ask_heuristic(p, layer->route, graph, CUDNN_HEUR_MODE_FALLBACK, configs);
    }
    int64_t engines = 0;
    if (every)
        cvy_cudnn_get(&o, graph, CUDNN_ATTR_OPERATIONGRAPH_ENGINE_GLOBAL_COUNT, CUDNN_TYPE_INT64, 1,
                      &engines);
    for (int64_t i = 0; i < engines; i++) {
        cvy_cudnn_objects one = {0};
        cvy_cudnn_config c = {.route = layer->route, .source = CVY_CUDNN_PRESENT};
        read_engine(&one, engine_at(&one, graph, i), &c);
        if (!one.status)
            keep(p, &c, configs);
        cvy_cudnn_destroy(&one);
    }
    cvy_cudnn_destroy(&o);
}

static cudnnStatus_t build_plan(const cvy_problem *p, cudnnHandle_t handle, cvy_cudnn_engine *e)
{
    cvy_cudnn_objects *o = &e->objects;
    const cvy_cudnn_config *c = &e->config;
    cvy_cudnn_object engine = engine_at(o, cvy_cudnn_graph(o, p, &e->layer, handle), c->engine);
    cvy_cudnn_object knobs[CVY_CUDNN_KNOBS];
    for (int i = 0; i < c->knob_count; i++) {
        const cudnnBackendKnobType_t type = c->knob[i];
        const int64_t value = c->value[i];
        knobs[i] = cvy_cudnn_create(o, CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR);
        cvy_cudnn_set(o, knobs[i], CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, CUDNN_TYPE_KNOB_TYPE, 1,
                      &type);
        cvy_cudnn_set(o, knobs[i], CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE, CUDNN_TYPE_INT64, 1, &value);
        cvy_cudnn_finalize(o, knobs[i]);
    }
    cvy_cudnn_object config = cvy_cudnn_create(o, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
    cvy_cudnn_link(o, config, CUDNN_ATTR_ENGINECFG_ENGINE, engine);
    if (c->knob_count > 0)
        cvy_cudnn_set(o, config, CUDNN_ATTR_ENGINECFG_KNOB_CHOICES, CUDNN_TYPE_BACKEND_DESCRIPTOR,
                      c->knob_count, (const void *)knobs);
    cvy_cudnn_finalize(o, config);

    e->plan = cvy_cudnn_create(o, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
    cvy_cudnn_set(o, e->plan, CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, 1,
                  (const void *)&handle);
    cvy_cudnn_link(o, e->plan, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, config);
    cvy_cudnn_finalize(o, e->plan);
    int64_t bytes = 0;
    cvy_cudnn_get(o, e->plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1,
                  &bytes);
    e->workspace_bytes = (size_t)bytes;
    return o->status;
}

/* The legacy calls count in 32 bits, and do not always notice a tensor that is too large. */
static cudnnStatus_t legacy_tensor(const cvy_cudnn_tensor *t, int first_axis, convoy_dtype dtype,
                                   cudnnTensorDescriptor_t *d)
{
    if (t->outer * t->strides.image > INT32_MAX)
        return CUDNN_STATUS_NOT_SUPPORTED_SHAPE;
    int size[CONVOY_MAX_DIMS] = {(int)t->outer, (int)t->channels}, dims = 2;
    int strides[CONVOY_MAX_DIMS] = {(int)t->strides.image, (int)t->strides.channel};
    for (int a = first_axis; a < CVY_AXES; a++, dims++) {
        size[dims] = (int)t->size[a];
        strides[dims] = (int)t->strides.axis[a];
    }
    const cudnnStatus_t status = cudnnCreateTensorDescriptor(d);
    return status ? status
                  : cudnnSetTensorNdDescriptor(*d, cvy_cudnn_type(dtype), dims, size, strides);
}

static cudnnStatus_t build_legacy(const cvy_problem *p, cvy_cudnn_engine *e)
{
    const cvy_cudnn_layer *l = &e->layer;
    int window[CVY_AXES], pad[CVY_AXES], stride[CVY_AXES], rank = 0;
    for (int a = l->first_axis; a < CVY_AXES; a++, rank++) {
        if (l->pad[a] >= p->kernel[a])
            return CUDNN_STATUS_NOT_SUPPORTED_PADDING;
        window[rank] = (int)p->kernel[a];
        pad[rank] = (int)l->pad[a];
        stride[rank] = (int)p->stride[a];
    }
    const cudnnPoolingMode_t mode = cvy_cudnn_pools_again(p)     ? CUDNN_POOLING_MAX_DETERMINISTIC
                                    : p->op == CONVOY_OP_MAXPOOL ? CUDNN_POOLING_MAX
                                    : p->count_pad ? CUDNN_POOLING_AVERAGE_COUNT_INCLUDE_PADDING
                                                   : CUDNN_POOLING_AVERAGE_COUNT_EXCLUDE_PADDING;
    cudnnStatus_t status = legacy_tensor(&l->x, l->first_axis, p->dtype, &e->x);
    if (!status)
        status = legacy_tensor(&l->y, l->first_axis, p->dtype, &e->y);
    if (!status)
        status = cudnnCreatePoolingDescriptor(&e->pooling);
    return status ? status
                  : cudnnSetPoolingNdDescriptor(e->pooling, mode, CUDNN_PROPAGATE_NAN, rank, window,
                                                pad, stride);
}

cudnnStatus_t cvy_cudnn_build(const cvy_problem *p, const cvy_cudnn_layer *layer,
                              const cvy_cudnn_config *config, cudnnHandle_t handle,
                              cvy_cudnn_engine **engine)
{
    cvy_cudnn_engine *e = malloc(sizeof *e);
    if (!e)
        return CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED;
    *e = (cvy_cudnn_engine){
        .layer = *layer, .config = *config, .backward = p->pass != CONVOY_PASS_Y};
    const cudnnStatus_t status =
        layer->route.legacy ? build_legacy(p, e) : build_plan(p, handle, e);
    if (status)
        cvy_cudnn_release(e);
    else
        *engine = e;
    return status;
}

/* An average's gradient wants x and y too, but does not read them. */
static cudnnStatus_t execute_legacy(const cvy_cudnn_engine *e, cudnnHandle_t handle,
                                    void *const tensors[CVY_CUDNN_ROLES])
{
    const float one = 1, zero = 0;
    const bool again = tensors[CVY_CUDNN_POOLED_X];
    const void *x = tensors[again ? CVY_CUDNN_POOLED_X : CVY_CUDNN_X];
    void *y = tensors[again ? CVY_CUDNN_POOLED_Y : CVY_CUDNN_Y];
    cudnnStatus_t status = CUDNN_STATUS_SUCCESS;
    if (again || !e->backward)
        status = cudnnPoolingForward(handle, e->pooling, &one, e->x, x, &zero, e->y, y);
    if (status || !e->backward)
        return status;
    return cudnnPoolingBackward(handle, e->pooling, &one, e->y, y, e->y, tensors[CVY_CUDNN_Y], e->x,
                                x, &zero, e->x, tensors[CVY_CUDNN_X]);
}

cudnnStatus_t cvy_cudnn_execute(const cvy_cudnn_engine *e, cudnnHandle_t handle,
                                void *const tensors[CVY_CUDNN_ROLES], void *workspace)
{
    if (e->pooling)
        return execute_legacy(e, handle, tensors);
    int64_t ids[CVY_CUDNN_ROLES], count = 0;
    void *addresses[CVY_CUDNN_ROLES];
    for (int role = 0; role < CVY_CUDNN_ROLES; role++)
        if (tensors[role]) {
            ids[count] = role;
            addresses[count++] = tensors[role];
        }
    cvy_cudnn_objects o = {0};
    cvy_cudnn_object pack = cvy_cudnn_create(&o, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    cvy_cudnn_set(&o, pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, count, ids);
    cvy_cudnn_set(&o, pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, count,
                  (const void *)addresses);
    cvy_cudnn_set(&o, pack, CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, 1,
                  (const void *)&workspace);
    cvy_cudnn_finalize(&o, pack);
    const cudnnStatus_t status = o.status ? o.status : cudnnBackendExecute(handle, e->plan, pack);
    cvy_cudnn_destroy(&o);
    return status;
}

void cvy_cudnn_release(cvy_cudnn_engine *e)
{
    if (!e)
        return;
    cvy_cudnn_destroy(&e->objects);
    if (e->pooling)
        cudnnDestroyPoolingDescriptor(e->pooling);
    if (e->x)
        cudnnDestroyTensorDescriptor(e->x);
    if (e->y)
        cudnnDestroyTensorDescriptor(e->y);
    free(e);
}
