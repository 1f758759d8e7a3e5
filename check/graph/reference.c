/* Evaluates a graph's nodes by their definitions. */
#include "check/graph/reference.h"

#include <stdlib.h>

#include "check/random.h"
#include "core/integer.h"
#include "cpu/parallel.h"
#include "dispatch/quota.h"
#include "graph/shapes.h"
#include "ref/reference.h"

/* NOLINTNEXTLINE(bugprone-macro-parentheses): it declares r */
#define EACH_RUN(r) for (int r = 0; r < CVY_GRAPH_RUNS; r++)

/* An fp32 sum's error in units of CVY_UNIT * S2, with a Winograd transform's gain. */
#define SUM_ERROR 64

enum { ELEMENTS_OF_A_TASK = 256 };

/* Asking how much memory is left would take longer than a smaller value does. */
enum { LARGE_VALUE = 1 << 18 };

typedef struct {
    const convoy_graph *graph;
    const void *const *inputs, *const *parameters;
    cvy_graph_value *values;
    const cvy_view *shapes;
    convoy_value value;
    const cvy_node *node;
    cvy_reference layer;
    cvy_runs *moments; /* of a group norm: a mean and a variance for each image and group */
} evaluation;

/* A node's result, and its error beyond one rounding. */
typedef struct {
    cvy_runs value;
    double error;
} result;

static const cvy_graph_value *operand(const evaluation *e, int index)
{
    return &e->values[cvy_node_operand(e->node, index)];
}

/* With broadcasting. A constant goes by the channel. */
static cvy_runs read(const evaluation *e, int index, const cvy_point *point, double absent)
{
    const convoy_value value = cvy_node_operand(e->node, index);
    const cvy_graph_value *v = &e->values[value];
    if (value == 0)
        return (cvy_runs){{absent, absent, absent, absent}};
    if (e->graph->nodes[value].constant)
        return v->elements[cvy_view_elements(&v->view) > 1 ? point->at[1] : 0];
    int64_t at = 0;
    for (int d = 0; d < CONVOY_MAX_DIMS; d++)
        at += v->view.size[d] > 1 ? point->at[d] * v->view.stride[d] : 0;
    return v->elements[at];
}

typedef struct {
    const evaluation *e;
    cvy_filter filter;
    cvy_sum sums[CVY_GRAPH_RUNS];
} window;

static void add_products(void *argument, const cvy_point *input, const cvy_point *tap)
{
    window *w = argument;
    const evaluation *e = w->e;
    const cvy_graph_value *x = operand(e, 0);
    const cvy_runs *from =
        &x->elements[cvy_point_offset(&x->view, input) + w->filter.first_channel];
    const cvy_node *parameter = &e->graph->nodes[cvy_node_operand(e->node, 1)];
    const void *filter = e->parameters[parameter->index];
    const int64_t origin = cvy_point_offset(&e->layer.w, tap) + w->filter.origin;
    cvy_runs sum = {{0}};
    double squares = 0;
    for (int64_t c = 0; c < w->filter.channels; c++) {
        const double weight =
            cvy_load_number(filter, parameter->given.dtype, origin + c * w->filter.channel_stride) -
            (double)parameter->given.zero;
        EACH_RUN (r)
            sum.of[r] += weight * from[c].of[r];
        squares += weight * weight * from[c].of[0] * from[c].of[0];
    }
    EACH_RUN (r)
        w->sums[r].value += sum.of[r];
    w->sums[0].norm += squares;
}

static void add_input(void *argument, const cvy_point *input, const cvy_point *tap)
{
    window *w = argument;
    const cvy_graph_value *x = operand(w->e, 0);
    const cvy_runs *from =
        &x->elements[cvy_point_offset(&x->view, input) + w->filter.first_channel];
    (void)tap;
    EACH_RUN (r) {
        if (w->e->layer.problem.op == CONVOY_OP_MAXPOOL)
            cvy_sum_raise(&w->sums[r], from->of[r]);
        else
            cvy_sum_add(&w->sums[r], from->of[r]);
    }
}

static double scale_of(const cvy_node *node)
{
    return node->given.scale != 0 ? node->given.scale : 1;
}

/* Where a right result could fall on either side of a tie, two of the runs do. */
static result conversion_at(const evaluation *e, const cvy_point *point)
{
    const convoy_node *n = &e->node->given;
    const cvy_runs x = read(e, 0, point, 0), zero = read(e, 1, point, (double)n->zero);
    const double scale = scale_of(e->node);
    double doubt = 0;
    EACH_RUN (r)
        doubt = fmax(doubt, CVY_STRAY_FACTOR * fabs(x.of[r] - x.of[0]));
    doubt += 4 * CVY_UNIT * fabs(x.of[0]);
    const double nudges[CVY_GRAPH_RUNS] = {0, -doubt, doubt};
    const bool is_fine = doubt < scale / 2;
    result out = {.error = 0};
    EACH_RUN (r) {
        const double q = rint((x.of[r] + (is_fine ? nudges[r] : 0)) / scale) + zero.of[r];
        out.value.of[r] = n->kind == CONVOY_NODE_DEQUANTIZE
                              ? scale * (x.of[r] - zero.of[r])
                              : fmin(fmax(q, cvy_integer_min(n->dtype)), cvy_integer_max(n->dtype));
    }
    return out;
}

static result layer_at(const evaluation *e, const cvy_point *point)
{
    const bool has_filter = cvy_node_operand(e->node, 1) != 0;
    window w = {.e = e, .filter = cvy_reference_filter(&e->layer, point->at[1])};
    EACH_RUN (r)
        w.sums[r] = cvy_sum_start(e->layer.problem.op);
    cvy_reference_taps(&e->layer, point, has_filter ? add_products : add_input, &w);
    result out = {read(e, 2, point, 0), 0};
    if (e->graph->nodes[cvy_node_operand(e->node, 2)].given.dtype == CONVOY_S32)
        EACH_RUN (r)
            out.value.of[r] *= scale_of(&e->graph->nodes[cvy_node_operand(e->node, 0)]);
    /* In 16 bits, summed filters are rounded. TF32 may truncate both sides. */
    const double unit = !has_filter                          ? SUM_ERROR * CVY_UNIT
                        : e->graph->dtype != CONVOY_F32      ? cvy_type_unit(e->graph->dtype)
                        : e->graph->math == CONVOY_MATH_TF32 ? 0x1p-9
                                                             : SUM_ERROR * CVY_UNIT;
    EACH_RUN (r) {
        const cvy_exact exact = cvy_reference_finish(&e->layer, point, w.sums[r]);
        out.value.of[r] += exact.value;
        out.error = r == 0 ? unit * exact.sum.norm : out.error;
    }
    return out;
}

static result arithmetic_at(const evaluation *e, const cvy_point *point)
{
    const cvy_runs a = read(e, 0, point, 0), b = read(e, 1, point, 0);
    result out = {.error = CVY_UNIT * fabs(a.of[0])};
    EACH_RUN (r) {
        switch (e->node->given.kind) {
        case CONVOY_NODE_ADD:
            out.value.of[r] = a.of[r] + b.of[r];
            break;
        case CONVOY_NODE_SUBTRACT:
            out.value.of[r] = a.of[r] - b.of[r];
            break;
        case CONVOY_NODE_MULTIPLY:
            out.value.of[r] = a.of[r] * b.of[r];
            break;
        case CONVOY_NODE_DIVIDE:
            out.value.of[r] = a.of[r] / b.of[r];
            break;
        default:
            out.value.of[r] = sqrt(a.of[r]);
        }
    }
    return out;
}

static result activation_at(const evaluation *e, const cvy_point *point)
{
    const convoy_node *n = &e->node->given;
    const cvy_runs x = read(e, 0, point, 0);
    const convoy_problem act = {.act = n->act, .clip_min = n->clip_min, .clip_max = n->clip_max};
    const double alpha =
        read(e, 1, point, n->alpha != 0 ? n->alpha : cvy_default_alpha(n->act)).of[0];
    result out = {.error = 4 * CVY_UNIT * (1 + fabs(x.of[0]))};
    EACH_RUN (r)
        out.value.of[r] = cvy_reference_activate(&act, alpha, x.of[r]);
    return out;
}

/* Of the channels from `first` on at one pixel, or at every pixel of that image. */
static void moments_of(const evaluation *e, cvy_point first, int64_t channels, bool all_pixels,
                       cvy_runs moments[2])
{
    const cvy_graph_value *x = operand(e, 0);
    const int64_t pixels = all_pixels ? x->view.stride[0] / x->view.size[1] : 1;
    const cvy_runs *start = &x->elements[cvy_point_offset(&x->view, &first)];
    moments[0] = moments[1] = (cvy_runs){{0}};
    for (int power = e->node->given.kind == CONVOY_NODE_RMS_NORM; power < 2; power++)
        for (int64_t i = 0; i < pixels * channels; i++)
            EACH_RUN (r) {
                const double v = start[i / channels * x->view.size[1] + i % channels].of[r];
                const double term = power ? (v - moments[0].of[r]) * (v - moments[0].of[r]) : v;
                moments[power].of[r] += term / (double)(pixels * channels);
            }
}

/* The set of elements that are normalised together with that one. */
static int64_t norm_set(const evaluation *e, const cvy_point *point)
{
    const cvy_view *x = &operand(e, 0)->view;
    const int64_t groups = cvy_or_one(e->node->given.groups);
    if (e->node->given.kind == CONVOY_NODE_GROUP_NORM)
        return point->at[0] * groups + point->at[1] / (x->size[1] / groups);
    return cvy_point_offset(x, point) / x->size[1];
}

static bool find_moments(evaluation *e)
{
    const cvy_view *x = &operand(e, 0)->view;
    const bool by_group = e->node->given.kind == CONVOY_NODE_GROUP_NORM;
    const int64_t groups = cvy_or_one(e->node->given.groups), channels = x->size[1] / groups;
    const int64_t sets = x->size[0] * (by_group ? groups : cvy_volume(x->size + 2));
    if (!(e->moments = calloc(2 * (size_t)sets + 1, sizeof *e->moments)))
        return false;
    for (int64_t set = 0; set < sets; set++) {
        /* Channels are innermost, so their index also steps from pixel to pixel. */
        const cvy_point first = by_group ? (cvy_point){{set / groups, set % groups * channels}}
                                         : (cvy_point){{0, set * channels}};
        moments_of(e, first, channels, by_group, &e->moments[2 * set]);
    }
    return true;
}

static result norm_at(const evaluation *e, const cvy_point *point)
{
    const bool given = e->node->given.kind == CONVOY_NODE_BATCH_NORM;
    const cvy_runs x = read(e, 0, point, 0);
    const cvy_runs mean = given ? read(e, 1, point, 0) : e->moments[2 * norm_set(e, point)];
    const cvy_runs variance = given ? read(e, 2, point, 0) : e->moments[2 * norm_set(e, point) + 1];
    const cvy_runs gamma = read(e, given ? 3 : 1, point, 1),
                   beta = read(e, given ? 4 : 2, point, 0);
    result out = {.error = 0};
    EACH_RUN (r) {
        const double scale = gamma.of[r] / sqrt(variance.of[r] + e->node->given.epsilon);
        out.value.of[r] = (x.of[r] - mean.of[r]) * scale + beta.of[r];
        if (r == 0)
            out.error = 4 * CVY_UNIT * (fabs(x.of[r]) + fabs(mean.of[r])) * fabs(scale);
    }
    return out;
}

static result moved_at(const evaluation *e, cvy_point point)
{
    const convoy_node *n = &e->node->given;
    const int64_t channel = point.at[1];
    int64_t phase = 0, phases = 1;
    int index = 0;
    if (n->kind == CONVOY_NODE_SLICE)
        point.at[n->axis] += cvy_slice_start(e->node, &operand(e, 0)->view);
    while (n->kind == CONVOY_NODE_CONCAT &&
           point.at[n->axis] >= operand(e, index)->view.size[n->axis])
        point.at[n->axis] -= operand(e, index++)->view.size[n->axis];
    for (int a = 0; a < e->node->shape.dims - 2; a++) {
        const int64_t factor = cvy_or_one(n->stride[a]);
        phase = phase * factor + point.at[a + 2] % factor;
        phases *= factor;
        point.at[a + 2] /= factor;
    }
    if (n->kind == CONVOY_NODE_PIXEL_SHUFFLE)
        point.at[1] = channel * phases + phase;
    return (result){read(e, index, &point, 0), 0};
}

static result leaf_at(const evaluation *e, const cvy_point *point)
{
    const cvy_node *node = e->node;
    double v = node->given.number;
    if (node->given.kind == CONVOY_NODE_INPUT)
        v = cvy_load_number(e->inputs[node->index], cvy_tensor_dtype(e->graph, node),
                            cvy_point_offset(&e->shapes[e->value], point));
    if (node->given.kind == CONVOY_NODE_PARAMETER)
        v = cvy_load_number(e->parameters[node->index], node->given.dtype, point->at[1]);
    return (result){{{v, v, v, v}}, 0};
}

static bool is_layer(convoy_node_kind kind)
{
    return (kind >= CONVOY_NODE_CONV && kind <= CONVOY_NODE_GLOBAL_AVGPOOL) ||
           kind == CONVOY_NODE_PAD;
}

static result node_at(const evaluation *e, const cvy_point *point)
{
    const convoy_node_kind kind = e->node->given.kind;
    if (kind <= CONVOY_NODE_NUMBER)
        return leaf_at(e, point);
    if (is_layer(kind))
        return layer_at(e, point);
    if (kind == CONVOY_NODE_QUANTIZE || kind == CONVOY_NODE_DEQUANTIZE)
        return conversion_at(e, point);
    if (kind <= CONVOY_NODE_SQRT)
        return arithmetic_at(e, point);
    if (kind == CONVOY_NODE_ACTIVATION)
        return activation_at(e, point);
    return kind <= CONVOY_NODE_RMS_NORM ? norm_at(e, point) : moved_at(e, *point);
}

static void evaluate_task(void *argument, int64_t task, int worker)
{
    const evaluation *e = argument;
    const cvy_graph_value *y = &e->values[e->value];
    const int64_t end = cvy_min((task + 1) * ELEMENTS_OF_A_TASK, cvy_view_elements(&y->view));
    const bool rounds = !e->node->constant && e->node->given.kind != CONVOY_NODE_INPUT &&
                        e->node->given.kind != CONVOY_NODE_QUANTIZE;
    const double unit = rounds ? cvy_type_unit(e->graph->dtype) : 0;
    cvy_random random = cvy_random_stream((uint64_t)e->value, (uint64_t)task);
    (void)worker;
    for (int64_t i = task * ELEMENTS_OF_A_TASK; i < end; i++) {
        const cvy_point point = cvy_point_at(&y->view, i);
        result out = node_at(e, &point);
        const double smallest = e->graph->dtype == CONVOY_F16 ? 0x1p-25 : 0;
        const double error = out.error + smallest + unit * fabs(out.value.of[0]);
        for (int r = 1; rounds && isfinite(error) && r < CVY_GRAPH_RUNS; r++)
            out.value.of[r] += error * (double)cvy_random_in(&random, -1000, 1000) / 600;
        y->elements[cvy_point_offset(&y->view, &point)] = out.value;
    }
}

/* Channels are innermost. A constant is one row of them. */
static cvy_view view_for(const cvy_node *node, const cvy_view *shape)
{
    cvy_view view = {.dims = CONVOY_MAX_DIMS, .size = {1, cvy_view_elements(shape), 1, 1, 1}};
    for (int d = 0; !node->constant && d < shape->dims; d++)
        view.size[d] = shape->size[d];
    cvy_lay_densely(&view, CONVOY_LAYOUT_NHWC);
    return view;
}

static convoy_status evaluate_node(evaluation *e, const cvy_pool *pool, cvy_reason *why)
{
    const convoy_node_kind kind = e->node->given.kind;
    cvy_graph_value *y = &e->values[e->value];
    y->view = view_for(e->node, &e->shapes[e->value]);
    const int64_t count = cvy_view_elements(&y->view);
    convoy_problem normal;
    if (is_layer(kind)) {
        if (!cvy_node_problem(e->graph, e->node, &e->shapes[cvy_node_operand(e->node, 0)], &normal,
                              why))
            return CONVOY_ERROR_INVALID;
        e->layer = cvy_reference_of(&normal, &(convoy_tensors){0});
    }
    if (count > LARGE_VALUE &&
        cvy_require_memory("", (double)count * sizeof *y->elements, why) != CONVOY_OK) {
        cvy_locate(why, "the reference");
        return CONVOY_ERROR_MEMORY;
    }
    const bool has_moments = kind >= CONVOY_NODE_GROUP_NORM && kind <= CONVOY_NODE_RMS_NORM;
    y->elements = calloc((size_t)count + 1, sizeof *y->elements);
    if (!y->elements || (has_moments && !find_moments(e)))
        return cvy_no_memory(why, "the reference of a graph");
    cvy_parallel_for(pool, pool->threads, cvy_ceil_div(count, ELEMENTS_OF_A_TASK), evaluate_task,
                     e);
    free(e->moments);
    e->moments = NULL;
    return CONVOY_OK;
}

/* A filter is read where it lies, and so needs no elements. */
static bool reads_elements(const cvy_node *node, int index)
{
    return cvy_node_operand(node, index) && !(is_layer(node->given.kind) && index == 1);
}

convoy_status cvy_evaluate_graph(const convoy_graph *graph, const cvy_view *shapes,
                                 const void *const *inputs, const void *const *parameters,
                                 const cvy_pool *pool, cvy_graph_value **values, cvy_reason *why)
{
    evaluation e = {graph, inputs, parameters, calloc((size_t)graph->count + 1, sizeof **values),
                    .shapes = shapes};
    int *readers = calloc((size_t)graph->count + 1, sizeof *readers);
    convoy_status status = e.values && readers ? CONVOY_OK : cvy_no_memory(why, "a graph's values");
    for (int i = 0; status == CONVOY_OK && i < graph->output_count; i++)
        readers[graph->outputs[i]]++;
    for (convoy_value v = graph->count; status == CONVOY_OK && v > 0; v--)
        for (int i = 0; readers[v] && i < graph->nodes[v].given.operand_count; i++)
            readers[cvy_node_operand(&graph->nodes[v], i)] += reads_elements(&graph->nodes[v], i);
    for (e.value = 1; status == CONVOY_OK && e.value <= graph->count; e.value++) {
        e.node = &graph->nodes[e.value];
        if (readers[e.value] == 0)
            continue;
        status = evaluate_node(&e, pool, why);
        for (int i = 0; i < e.node->given.operand_count; i++)
            if (reads_elements(e.node, i) && --readers[cvy_node_operand(e.node, i)] == 0) {
                free(e.values[cvy_node_operand(e.node, i)].elements);
                e.values[cvy_node_operand(e.node, i)].elements = NULL;
            }
    }
    free(readers);
    if (status == CONVOY_OK)
        *values = e.values;
    else
        cvy_release_values(graph, e.values);
    return status;
}

void cvy_release_values(const convoy_graph *graph, cvy_graph_value *values)
{
    for (convoy_value v = 1; values && v <= graph->count; v++)
        free(values[v].elements);
    free(values);
}
