/* Data for a graph, and the comparison of its outputs. */
#include "check/graph/trial.h"

#include <stdlib.h>

#include "check/graph/reference.h"
#include "check/random.h"
#include "core/integer.h"
#include "core/keys.h"
#include "dispatch/quota.h"
#include "graph/shapes.h"
#include "ref/reference.h"

/* As bytes of any float type, a NaN. */
enum { POISON = 0xff };

/* How a parameter is drawn: about `size` in magnitude. */
typedef struct {
    double size;
    bool positive;
} need;

/* Filters keep the tensors' size, and what is under a root or in a variance is positive. */
static void find_needs(const convoy_graph *graph, need *needs)
{
    for (convoy_value v = graph->count; v > 0; v--) {
        const cvy_node *node = &graph->nodes[v];
        const convoy_node_kind kind = node->given.kind;
        for (int i = 0; i < node->given.operand_count; i++)
            needs[cvy_node_operand(node, i)].positive |=
                (node->constant && needs[v].positive) || kind == CONVOY_NODE_SQRT ||
                (kind == CONVOY_NODE_BATCH_NORM && i == 2) ||
                (kind == CONVOY_NODE_DIVIDE && i == 1);
        if (kind == CONVOY_NODE_CONV || kind == CONVOY_NODE_TRANSPOSED) {
            const cvy_view *w = &graph->nodes[cvy_node_operand(node, 1)].shape;
            needs[cvy_node_operand(node, 1)].size =
                sqrt((double)node->shape.size[1] / (double)cvy_view_elements(w));
        }
    }
}

static void fill(void *data, convoy_dtype dtype, int64_t count, need n, cvy_random random)
{
    for (int64_t i = 0; i < count; i++) {
        const double magnitude = (double)cvy_random_in(&random, 1 << 19, 5 << 18) / (1 << 20);
        const double sign = n.positive || cvy_one_in(&random, 2) ? 1 : -1;
        cvy_store(data, dtype, i, (float)(sign * magnitude * (n.size > 0 ? n.size : 1)));
    }
}

/* An input fills its type. A filter is mostly its zero point, so as to have about that size. */
static void fill_integers(void *data, const cvy_node *node, int64_t count, need n,
                          cvy_random random)
{
    const convoy_dtype dtype = node->given.dtype;
    const int64_t low = cvy_integer_min(dtype), high = cvy_integer_max(dtype);
    for (int64_t i = 0; i < count; i++) {
        const bool stays = n.size > 0 && !cvy_one_in(&random, (int64_t)ceil(4 / (n.size * n.size)));
        const int64_t near = node->given.zero + (stays ? 0 : cvy_random_in(&random, -3, 3));
        const int64_t value =
            node->constant ? cvy_clamp(near, low, high) : cvy_random_in(&random, low, high);
        cvy_store_integer(data, dtype, i, (int32_t)value);
    }
}

/* The buffer of an input or a parameter. */
static int buffer_of(const convoy_graph *graph, const cvy_node *leaf)
{
    return leaf->index + (leaf->constant ? graph->input_count : 0);
}

static convoy_dtype leaf_dtype(const convoy_graph *graph, const cvy_node *leaf)
{
    return leaf->constant ? leaf->given.dtype : cvy_tensor_dtype(graph, leaf);
}

/* A CPU holds the device's buffers too, beside the host's. */
static convoy_status size_buffers(cvy_graph_trial *t, cvy_reason *why)
{
    const convoy_graph *graph = t->graph;
    for (convoy_value v = 1; v <= graph->count; v++) {
        const cvy_node *node = &graph->nodes[v];
        if (node->given.kind <= CONVOY_NODE_PARAMETER)
            t->bytes[buffer_of(graph, node)] =
                (size_t)((node->constant ? cvy_view_elements(&node->shape)
                                         : cvy_view_span(&t->shapes[v])) *
                         cvy_element_bytes(leaf_dtype(graph, node)));
    }
    for (int o = 0; o < graph->output_count; o++)
        t->bytes[t->count - graph->output_count + o] =
            (size_t)t->plan->ports[graph->input_count + o].footprint.span;
    size_t total = 0;
    for (int i = 0; i < t->count; i++)
        total += t->bytes[i];
    if (t->plan->device_kind == CONVOY_DEVICE_CPU)
        total += total + t->plan->packed_bytes + t->plan->workspace_bytes;
    return cvy_require_memory("", (double)total, why);
}

static bool make_data(cvy_graph_trial *t, uint64_t seed)
{
    const convoy_graph *graph = t->graph;
    for (int i = 0; i < t->count; i++) {
        if (!(t->host[i] = malloc(t->bytes[i] + 1)))
            return false;
        memset(t->host[i], POISON, t->bytes[i]);
    }
    need *needs = calloc((size_t)graph->count + 1, sizeof *needs);
    if (!needs)
        return false;
    find_needs(graph, needs);
    for (convoy_value v = 1; v <= graph->count; v++) {
        const cvy_node *node = &graph->nodes[v];
        if (node->given.kind > CONVOY_NODE_PARAMETER)
            continue;
        const int i = buffer_of(graph, node);
        const convoy_dtype dtype = leaf_dtype(graph, node);
        const int64_t count = (int64_t)t->bytes[i] / cvy_element_bytes(dtype);
        const cvy_random random = cvy_random_stream(seed, (uint64_t)v);
        if (cvy_is_integer(dtype))
            fill_integers(t->host[i], node, count, needs[v], random);
        else
            fill(t->host[i], dtype, count, needs[v], random);
    }
    free(needs);
    return true;
}

static convoy_status allocate_poisoned(const cvy_device *d, size_t bytes, void **memory,
                                       cvy_reason *why)
{
    const convoy_status status = d->ops->allocate(d, bytes, memory, why);
    return status == CONVOY_OK && bytes ? d->ops->fill(d, *memory, POISON, bytes, NULL, why)
                                        : status;
}

convoy_status cvy_graph_trial_open(const convoy_graph *graph, const convoy_view *inputs,
                                   const convoy_graph_plan *plan, uint64_t seed, cvy_graph_trial *t,
                                   cvy_reason *why)
{
    const int count = graph->input_count + graph->parameter_count + graph->output_count;
    const cvy_device *d = plan->device;
    *t = (cvy_graph_trial){graph, plan, .host = calloc((size_t)count, sizeof(void *)),
                           .device = calloc((size_t)count, sizeof(void *)),
                           .bytes = calloc((size_t)count, sizeof(size_t))};
    if (!t->host || !t->device || !t->bytes)
        return cvy_no_memory(why, "a graph's tensors");
    if (!d)
        return cvy_invalid(why, "a plan for a described GPU cannot run");
    t->count = count;
    convoy_status status = cvy_graph_shapes(graph, inputs, &t->shapes, why);
    if (status == CONVOY_OK)
        status = size_buffers(t, why);
    if (status == CONVOY_OK && !make_data(t, seed))
        return cvy_no_memory(why, "a graph's tensors");
    for (int i = 0; i < count && status == CONVOY_OK; i++)
        if ((status = d->ops->allocate(d, t->bytes[i], &t->device[i], why)) == CONVOY_OK &&
            t->bytes[i])
            status =
                d->ops->copy(d, t->device[i], t->host[i], t->bytes[i], CVY_TO_DEVICE, NULL, why);
    t->pack = (convoy_graph_pack_args){sizeof t->pack,
                                       (const void *const *)t->device + graph->input_count,
                                       .workspace_bytes = plan->workspace_bytes};
    if (status == CONVOY_OK)
        status = allocate_poisoned(d, plan->packed_bytes, &t->pack.packed, why);
    if (status == CONVOY_OK)
        status = allocate_poisoned(d, plan->workspace_bytes, &t->pack.workspace, why);
    t->run = (convoy_graph_run_args){.size = sizeof t->run,
                                     .inputs = (const void *const *)t->device,
                                     .outputs = t->device + count - graph->output_count,
                                     .packed = t->pack.packed,
                                     .workspace = t->pack.workspace,
                                     .workspace_bytes = plan->workspace_bytes};
    return status == CONVOY_OK ? cvy_graph_pack(plan, &t->pack, why) : status;
}

void cvy_graph_trial_close(cvy_graph_trial *t)
{
    const cvy_device *d = t->count ? t->plan->device : NULL;
    for (int i = 0; i < t->count; i++) {
        free(t->host[i]);
        d->ops->release(d, t->device[i]);
    }
    if (d) {
        d->ops->release(d, t->pack.packed);
        d->ops->release(d, t->pack.workspace);
    }
    free(t->host);
    free(t->device);
    free(t->bytes);
    free(t->shapes);
    *t = (cvy_graph_trial){0};
}

convoy_status cvy_graph_trial_fetch(const cvy_graph_trial *t, uint64_t *digest, cvy_reason *why)
{
    const cvy_device *d = t->plan->device;
    const int first = t->count - t->graph->output_count;
    convoy_status status = CONVOY_OK;
    for (int i = first; i < t->count && status == CONVOY_OK; i++)
        if (t->bytes[i])
            status = d->ops->copy(d, t->host[i], t->device[i], t->bytes[i], CVY_TO_HOST, NULL, why);
    if (status == CONVOY_OK)
        status = d->ops->synchronize(d, NULL, why);
    *digest = 0;
    for (int i = first; i < t->count && status == CONVOY_OK; i++)
        for (size_t at = 0; at < t->bytes[i]; at++)
            *digest = cvy_mix(*digest + ((const unsigned char *)t->host[i])[at]);
    return status;
}

convoy_status cvy_graph_trial_run(const cvy_graph_trial *t, uint64_t *digest, cvy_reason *why)
{
    const convoy_status status = cvy_graph_run(t->plan, &t->run, why);
    return status == CONVOY_OK ? cvy_graph_trial_fetch(t, digest, why) : status;
}

static double largest_stray(const cvy_graph_value *value)
{
    double stray = 0;
    for (int64_t i = 0; i < cvy_view_elements(&value->view); i++)
        for (int r = 1; r < CVY_GRAPH_RUNS; r++) {
            const double distance = fabs(value->elements[i].of[r] - value->elements[i].of[0]);
            stray = isfinite(distance) ? fmax(stray, distance) : stray;
        }
    return stray;
}

/* Rounding to f16 makes an infinity of all that passes its range. */
static double error_of(double got, double exact, convoy_dtype dtype)
{
    const double overflow = 65520;
    if (got == exact || (isnan(got) && isnan(exact)))
        return 0;
    if (isinf(got) && dtype == CONVOY_F16 && isfinite(exact))
        return fmax(0, overflow - (got > 0 ? exact : -exact));
    return fabs(got - exact);
}

static bool is_all_nan(const cvy_graph_value *value)
{
    const int64_t count = cvy_view_elements(&value->view);
    for (int64_t i = 0; i < count; i++)
        if (!isnan(value->elements[i].of[0]))
            return false;
    return count > 0;
}

static void judge_output(const cvy_graph_trial *t, int index, const cvy_graph_value *value,
                         cvy_graph_verdict *verdict)
{
    const cvy_graph_tensor *y = &t->plan->program.tensors[t->plan->program.outputs[index]];
    const void *data = t->host[t->count - t->graph->output_count + index];
    const double bound = CVY_STRAY_FACTOR * largest_stray(value);
    for (int64_t i = 0; i < cvy_view_elements(&y->view); i++) {
        const cvy_point point = cvy_point_at(&y->view, i);
        const double exact = value->elements[cvy_point_offset(&value->view, &point)].of[0];
        const double got = cvy_load_number(data, y->dtype, cvy_point_offset(&y->view, &point));
        const double error = error_of(got, exact, y->dtype);
        const double share = error == 0 ? 0 : isnan(error) ? INFINITY : error / bound;
        if (share <= verdict->error_over_bound)
            continue;
        verdict->error_over_bound = share;
        cvy_explain(&verdict->finding, "output %d at %s is %.9g, but should be %.9g within %.3g",
                    index, cvy_join(point.at, y->view.dims).text, got, exact, bound);
    }
}

convoy_status cvy_graph_trial_judge(const cvy_graph_trial *t, cvy_graph_verdict *verdict,
                                    cvy_reason *why)
{
    const convoy_graph *graph = t->graph;
    const void *const *host = (const void *const *)t->host;
    cvy_graph_value *values;
    convoy_status status = cvy_evaluate_graph(graph, t->shapes, host, host + graph->input_count,
                                              &t->plan->context->cpu.pool, &values, why);
    if (status != CONVOY_OK)
        return status;
    *verdict = (cvy_graph_verdict){0};
    for (int i = 0; i < graph->output_count; i++) {
        if (is_all_nan(&values[graph->outputs[i]]))
            status =
                cvy_invalid(why, "output %d cannot be judged: on seeded values it is all NaN", i);
        judge_output(t, i, &values[graph->outputs[i]], verdict);
    }
    verdict->ok = verdict->error_over_bound <= 1;
    cvy_release_values(graph, values);
    return status;
}
