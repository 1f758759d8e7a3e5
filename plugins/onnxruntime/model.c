/* Reads the runtime's graph, its attributes and its constants. */
#include "plugins/onnxruntime/model.h"

#include <stdlib.h>
#include <string.h>

/* The runtime has one OrtValueInfo for each name, so its address finds the value. */
typedef struct {
    cvy_ort_model *model;
    const OrtValueInfo **infos; /* parallel to the model's links */
    cvy_ort_value **table;      /* open addressing, at most half full */
    size_t table_size;
} reader;

static OrtStatus *read_type(cvy_ort_value *value)
{
    const OrtTypeInfo *type = NULL;
    const OrtTensorTypeAndShapeInfo *tensor = NULL;
    if (!cvy_ort_succeeded(cvy_ort.GetValueInfoTypeInfo(value->info, &type)) || !type ||
        !cvy_ort_succeeded(cvy_ort.CastTypeInfoToTensorInfo(type, &tensor)) || !tensor)
        return NULL;
    OrtStatus *status = cvy_ort_read_shape(tensor, &value->shape);
    /* A missing shape also reads as no axes. */
    if (value->shape.rank == 0 && !value->constant)
        value->shape.rank = CVY_ORT_UNKNOWN;
    if (!status && value->shape.rank > 0)
        status = cvy_ort.GetSymbolicDimensions(tensor, value->symbols, value->shape.rank);
    return status ? status : cvy_ort.GetTensorElementType(tensor, &value->type);
}

static OrtStatus *find_value(reader *r, const OrtValueInfo *info, cvy_ort_value **found)
{
    size_t slot = (uintptr_t)info / sizeof(max_align_t) * 2654435761u % r->table_size;
    while (r->table[slot] && r->table[slot]->info != info)
        slot = (slot + 1) % r->table_size;
    if ((*found = r->table[slot]))
        return NULL;

    cvy_ort_value *value = &r->model->values[r->model->value_count++];
    *found = r->table[slot] = value;
    *value = (cvy_ort_value){.info = info, .shape.rank = CVY_ORT_UNKNOWN};
    bool is_output = false;
    OrtStatus *status = cvy_ort.GetValueInfoName(info, &value->name);
    if (!status)
        status = cvy_ort.ValueInfo_IsConstantInitializer(info, &value->constant);
    if (!status)
        status = cvy_ort.ValueInfo_IsGraphOutput(info, &is_output);
    value->uses = is_output;
    return status ? status : read_type(value);
}

/* Only a node with subgraphs has implicit inputs. */
static size_t implicit_inputs(const OrtNode *handle)
{
    size_t count = 0;
    return cvy_ort_succeeded(cvy_ort.Node_GetNumImplicitInputs(handle, &count)) ? count : 0;
}

static OrtStatus *read_node(const OrtNode *handle, cvy_ort_node *node)
{
    size_t inputs = 0, outputs = 0;
    OrtStatus *status;
    node->handle = handle;
    if ((status = cvy_ort.Node_GetId(handle, &node->id)) ||
        (status = cvy_ort.Node_GetName(handle, &node->name)) ||
        (status = cvy_ort.Node_GetOperatorType(handle, &node->op)) ||
        (status = cvy_ort.Node_GetDomain(handle, &node->domain)) ||
        (status = cvy_ort.Node_GetEpName(handle, &node->provider)) ||
        (status = cvy_ort.Node_GetSinceVersion(handle, &node->version)) ||
        (status = cvy_ort.Node_GetNumInputs(handle, &inputs)) ||
        (status = cvy_ort.Node_GetNumOutputs(handle, &outputs)))
        return status;
    if (node->provider && !*node->provider)
        node->provider = NULL;
    if (!strcmp(node->domain, "ai.onnx"))
        node->domain = "";
    node->input_count = (int)(inputs + implicit_inputs(handle));
    node->output_count = (int)outputs;
    return NULL;
}

static OrtStatus *link_node(reader *r, cvy_ort_node *node, size_t first)
{
    const OrtValueInfo **infos = r->infos + first;
    const size_t implicit = implicit_inputs(node->handle), given = node->input_count - implicit;
    node->inputs = r->model->links + first;
    node->outputs = node->inputs + node->input_count;
    OrtStatus *status = cvy_ort.Node_GetInputs(node->handle, infos, given);
    if (!status && implicit)
        status = cvy_ort.Node_GetImplicitInputs(node->handle, infos + given, implicit);
    if (!status)
        status =
            cvy_ort.Node_GetOutputs(node->handle, infos + node->input_count, node->output_count);
    for (int i = 0; !status && i < node->input_count + node->output_count; i++) {
        if (!infos[i])
            continue;
        status = find_value(r, infos[i], &node->inputs[i]);
        if (i < node->input_count)
            node->inputs[i]->uses++;
        else
            node->inputs[i]->producer = node;
    }
    return status;
}

static OrtStatus *link_nodes(cvy_ort_model *model)
{
    size_t links = 1, first = 0;
    for (int i = 0; i < model->node_count; i++)
        links += model->nodes[i].input_count + model->nodes[i].output_count;
    reader r = {.model = model, .table_size = 2 * links + 1};
    r.infos = calloc(links, sizeof(const OrtValueInfo *));
    r.table = calloc(r.table_size, sizeof(cvy_ort_value *));
    model->links = calloc(links, sizeof(cvy_ort_value *));
    model->values = calloc(links, sizeof *model->values);
    const bool allocated = r.infos && r.table && model->links && model->values;
    OrtStatus *status = allocated ? NULL : cvy_ort_no_memory();
    for (int i = 0; allocated && !status && i < model->node_count; i++) {
        status = link_node(&r, &model->nodes[i], first);
        first += model->nodes[i].input_count + model->nodes[i].output_count;
    }
    free(r.infos);
    free(r.table);
    return status;
}

OrtStatus *cvy_ort_model_read(const OrtGraph *graph, cvy_ort_model *model)
{
    size_t count;
    *model = (cvy_ort_model){0};
    OrtStatus *status = cvy_ort.Graph_GetNumNodes(graph, &count);
    if (status || !count)
        return status;
    const OrtNode **handles = calloc(count, sizeof(const OrtNode *));
    model->nodes = calloc(count, sizeof *model->nodes);
    if (!handles || !model->nodes) {
        free(handles);
        return cvy_ort_no_memory();
    }
    status = cvy_ort.Graph_GetNodes(graph, handles, count);
    for (size_t i = 0; !status && i < count; i++)
        status = read_node(handles[i], &model->nodes[model->node_count++]);
    free(handles);
    return status ? status : link_nodes(model);
}

void cvy_ort_model_free(cvy_ort_model *model)
{
    free(model->nodes);
    free(model->values);
    free(model->links);
}

convoy_dtype cvy_ort_dtype(const cvy_ort_value *value)
{
    return value->type == CVY_ORT_UINT8   ? CONVOY_U8
           : value->type == CVY_ORT_INT8  ? CONVOY_S8
           : value->type == CVY_ORT_INT32 ? CONVOY_S32
                                          : CONVOY_F32;
}

cvy_ort_node *cvy_ort_made_by(const cvy_ort_value *value, const char *op)
{
    return value && cvy_ort_is(value->producer, op) ? value->producer : NULL;
}

static const OrtOpAttr *attribute(const cvy_ort_node *node, const char *name)
{
    const OrtOpAttr *found = NULL;
    cvy_ort_succeeded(cvy_ort.Node_GetAttributeByName(node->handle, name, &found));
    return found;
}

int64_t cvy_ort_int(const cvy_ort_node *node, const char *name, int64_t absent)
{
    const OrtOpAttr *found = attribute(node, name);
    size_t bytes;
    if (found)
        cvy_ort_succeeded(
            cvy_ort.ReadOpAttr(found, CVY_ORT_ATTRIBUTE_INT, &absent, sizeof absent, &bytes));
    return absent;
}

float cvy_ort_float(const cvy_ort_node *node, const char *name, float absent)
{
    const OrtOpAttr *found = attribute(node, name);
    size_t bytes;
    if (found)
        cvy_ort_succeeded(
            cvy_ort.ReadOpAttr(found, CVY_ORT_ATTRIBUTE_FLOAT, &absent, sizeof absent, &bytes));
    return absent;
}

bool cvy_ort_string_is(const cvy_ort_node *node, const char *name, const char *absent,
                       const char *wanted)
{
    const OrtOpAttr *found = attribute(node, name);
    char text[64] = "";
    size_t bytes;
    if (found && !cvy_ort_succeeded(cvy_ort.ReadOpAttr(found, CVY_ORT_ATTRIBUTE_STRING, text,
                                                       sizeof text - 1, &bytes)))
        return false;
    return !strcmp(*text ? text : absent, wanted);
}

bool cvy_ort_ints(const cvy_ort_node *node, const char *name, int input, cvy_ort_list *list)
{
    const OrtOpAttr *found = name ? attribute(node, name) : NULL;
    const cvy_ort_value *value = input >= 0 ? cvy_ort_input(node, input) : NULL;
    list->count = 0;
    if (found) {
        size_t bytes = 0;
        if (!cvy_ort_succeeded(cvy_ort.ReadOpAttr(found, CVY_ORT_ATTRIBUTE_INTS, list->at,
                                                  sizeof list->at, &bytes)))
            return false;
        list->count = (int)(bytes / sizeof *list->at);
        return true;
    }
    if (!value)
        return true;
    const int64_t count = cvy_ort_count(&value->shape);
    if (!value->constant || count < 0 || count > CVY_ORT_MAX_LIST)
        return false;
    const void *data = cvy_ort_data(value);
    if (count && (!data || (value->type != CVY_ORT_INT64 && value->type != CVY_ORT_INT32)))
        return false;
    for (; list->count < count; list->count++)
        list->at[list->count] = value->type == CVY_ORT_INT64 ? ((const int64_t *)data)[list->count]
                                                             : ((const int32_t *)data)[list->count];
    return true;
}

const void *cvy_ort_data(const cvy_ort_value *value)
{
    const OrtValue *tensor = NULL;
    cvy_ort_shape shape;
    const void *data = NULL;
    const bool found =
        value->constant &&
        cvy_ort_succeeded(cvy_ort.ValueInfo_GetInitializerValue(value->info, &tensor)) && tensor &&
        cvy_ort_succeeded(cvy_ort_read_tensor(tensor, &shape, &data));
    return found && cvy_ort_same_shape(&shape, &value->shape) ? data : NULL;
}

bool cvy_ort_scalar(const cvy_ort_value *value, float *number)
{
    if (!value || value->type != CVY_ORT_FLOAT || cvy_ort_count(&value->shape) != 1)
        return false;
    const float *data = cvy_ort_data(value);
    if (data)
        *number = *data;
    return data;
}
