/* Packs a part's weights, and runs it. */
#include "plugins/onnxruntime/compute.h"

#include <stdlib.h>
#include <string.h>

#include "plugins/onnxruntime/plans.h"
#include "plugins/onnxruntime/report.h"

enum { CACHE_LINE = 64 };

/* One run's tensors. */
typedef struct {
    cvy_ort_shape *shapes; /* of the inputs */
    const void **inputs, **parameters;
    void **outputs;
} tensors;

static OrtStatus *read_input(const OrtKernelContext *kernel, const cvy_ort_port *port,
                             cvy_ort_shape *shape, const void **data)
{
    const OrtValue *value;
    OrtStatus *status = cvy_ort.KernelContext_GetInput(kernel, port->index, &value);
    return status ? status : cvy_ort_read_tensor(value, shape, data);
}

static OrtStatus *read_parameter(const OrtKernelContext *kernel, const cvy_ort_port *port,
                                 const void **data)
{
    cvy_ort_shape shape;
    if ((*data = port->copy))
        return NULL;
    OrtStatus *status = read_input(kernel, port, &shape, data);
    if (status || cvy_ort_same_shape(&shape, &port->declared))
        return status;
    return cvy_ort_error(CVY_ORT_INVALID_ARGUMENT,
                         "%s does not have the shape that the model declares for it", port->name);
}

static convoy_status pack(const cvy_ort_plan *plan, const void **parameters, void *packed,
                          void *workspace)
{
    const convoy_graph_pack_args args = {.size = sizeof args,
                                         .parameters = parameters,
                                         .packed = packed,
                                         .workspace = workspace,
                                         .workspace_bytes = plan->details.workspace_bytes};
    return convoy_graph_pack(plan->plan, &args);
}

/* A part whose parameters vary packs them behind the plan's workspace. */
static OrtStatus *run(const cvy_ort_part *part, const cvy_ort_plan *plan, const tensors *given,
                      const OrtKernelContext *kernel)
{
    const size_t scratch = (plan->details.workspace_bytes / CACHE_LINE + 1) * CACHE_LINE;
    cvy_ort_workspace *workspace =
        cvy_ort_borrow(part->session, scratch + (part->varying ? plan->details.packed_bytes : 0));
    if (!workspace)
        return cvy_ort_no_memory();
    void *packed = part->varying ? (char *)workspace->memory + scratch : part->packed;
    const convoy_graph_run_args args = {.size = sizeof args,
                                        .inputs = given->inputs,
                                        .outputs = given->outputs,
                                        .packed = packed,
                                        .workspace = workspace->memory,
                                        .workspace_bytes = plan->details.workspace_bytes};
    cvy_ort_enter(kernel);
    convoy_status status =
        part->varying ? pack(plan, given->parameters, packed, workspace->memory) : CONVOY_OK;
    if (!status)
        status = convoy_graph_run(plan->plan, &args);
    OrtStatus *pool_failure = cvy_ort_leave();
    cvy_ort_return(part->session, workspace);
    return pool_failure ? pool_failure : cvy_ort_status(status);
}

static OrtStatus *compute_with(cvy_ort_part *part, const tensors *given, OrtKernelContext *kernel)
{
    OrtStatus *status = NULL;
    cvy_ort_plan *plan;
    for (int i = 0; !status && i < part->inputs.count; i++)
        status = read_input(kernel, &part->inputs.at[i], &given->shapes[i], &given->inputs[i]);
    for (int i = 0; !status && part->varying && i < part->parameters.count; i++)
        status = read_parameter(kernel, &part->parameters.at[i], &given->parameters[i]);
    if (status || (status = cvy_ort_plan_hold(part, given->shapes, &plan)))
        return status;
    bool empty = true;
    for (int i = 0; !status && i < part->outputs.count; i++) {
        const cvy_ort_shape *shape = &plan->shapes[part->inputs.count + i];
        OrtValue *value;
        status = cvy_ort.KernelContext_GetOutput(kernel, part->outputs.at[i].index, shape->dims,
                                                 shape->rank, &value);
        if (!status)
            status = cvy_ort.GetTensorMutableData(value, &given->outputs[i]);
        empty &= cvy_ort_count(shape) == 0;
    }
    if (!status && !empty)
        status = run(part, plan, given, kernel);
    cvy_ort_plan_release(part, plan);
    return status;
}

static OrtStatus *compute(OrtNodeComputeInfo *info, void *state, OrtKernelContext *kernel)
{
    cvy_ort_part *part = (cvy_ort_part *)info;
    const size_t inputs = part->inputs.count, outputs = part->outputs.count;
    const size_t pointers = inputs + outputs + (part->varying ? part->parameters.count : 0);
    tensors given = {.shapes = malloc(inputs * sizeof *given.shapes + pointers * sizeof(void *))};
    (void)state;
    if (!given.shapes)
        return cvy_ort_no_memory();
    given.outputs = (void **)(given.shapes + inputs);
    given.inputs = (const void **)(given.outputs + outputs);
    given.parameters = given.inputs + inputs;
    OrtStatus *status = compute_with(part, &given, kernel);
    free(given.shapes);
    return status;
}

static OrtStatus *create_state(OrtNodeComputeInfo *info, OrtNodeComputeContext *context,
                               void **state)
{
    (void)context;
    *state = info;
    return NULL;
}

static void release_state(OrtNodeComputeInfo *info, void *state)
{
    (void)info;
    (void)state;
}

/* Finds each port that is no constant among the fused node's inputs, or its outputs. */
static OrtStatus *number_ports(cvy_ort_ports *ports, const OrtNode *fused, bool outputs)
{
    size_t count;
    OrtStatus *status =
        (outputs ? cvy_ort.Node_GetNumOutputs : cvy_ort.Node_GetNumInputs)(fused, &count);
    if (status)
        return status;
    const OrtValueInfo **infos = calloc(count + 1, sizeof(const OrtValueInfo *));
    if (!infos)
        return cvy_ort_no_memory();
    status = (outputs ? cvy_ort.Node_GetOutputs : cvy_ort.Node_GetInputs)(fused, infos, count);
    for (cvy_ort_port *port = ports->at; !status && port != ports->at + ports->count; port++) {
        const char *name;
        for (; !port->constant && port->index < count; port->index++)
            if ((status = cvy_ort.GetValueInfoName(infos[port->index], &name)) ||
                !strcmp(name, port->name))
                break;
        if (!port->constant && port->index == count)
            status = cvy_ort_error(CVY_ORT_FAIL, "the fused node lacks %s", port->name);
    }
    free(infos);
    return status;
}

static OrtStatus *find_constant(const cvy_ort_model *nodes, cvy_ort_port *port, bool keep,
                                const void **data)
{
    for (int i = 0; !*data && i < nodes->value_count; i++)
        if (!strcmp(nodes->values[i].name, port->name))
            *data = cvy_ort_data(&nodes->values[i]);
    if (!*data)
        return cvy_ort_error(CVY_ORT_FAIL, "the values of %s cannot be read", port->name);
    if (!keep && !port->converted)
        return NULL;
    const int64_t count = cvy_ort_count(&port->declared);
    float *copy = malloc(count * sizeof *copy);
    if (!copy)
        return cvy_ort_no_memory();
    for (int64_t i = 0; i < count; i++)
        copy[i] = port->converted ? (float)((const int32_t *)*data)[i] : ((const float *)*data)[i];
    *data = port->copy = copy;
    return NULL;
}

static OrtStatus *pack_once(cvy_ort_part *part, const void **parameters)
{
    const convoy_graph_details *details = &part->first->details;
    part->packed = cvy_ort_allocate(details->packed_bytes);
    cvy_ort_workspace *workspace =
        part->packed ? cvy_ort_borrow(part->session, details->workspace_bytes) : NULL;
    if (!workspace)
        return cvy_ort_no_memory();
    const convoy_status status = pack(part->first, parameters, part->packed, workspace->memory);
    cvy_ort_return(part->session, workspace);
    return cvy_ort_status(status);
}

OrtStatus *cvy_ort_part_bind(cvy_ort_part *part, const cvy_ort_model *nodes, const OrtNode *fused)
{
    OrtStatus *status;
    part->calls = (cvy_ort_compute_calls){.ort_version_supported = CVY_ORT_API_VERSION,
                                          .CreateState = create_state,
                                          .Compute = compute,
                                          .ReleaseState = release_state};
    if ((status = number_ports(&part->inputs, fused, false)) ||
        (status = number_ports(&part->parameters, fused, false)) ||
        (status = number_ports(&part->outputs, fused, true)))
        return status;
    const void **parameters = calloc(part->parameters.count + 1, sizeof *parameters);
    if (!parameters)
        return cvy_ort_no_memory();
    for (int i = 0; !status && i < part->parameters.count; i++)
        if (part->parameters.at[i].constant)
            status = find_constant(nodes, &part->parameters.at[i], part->varying, &parameters[i]);
    if (!status && !part->varying)
        status = pack_once(part, parameters);
    free(parameters);
    if (!status)
        cvy_ort_report_part(part);
    return status;
}
