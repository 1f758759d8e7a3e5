/* The runtime shows the provider a graph, is offered parts of it, and has them compiled. It does so
 * for each subgraph too, and again after it has expanded functions. */
#include "plugins/onnxruntime/provider.h"

#include <stdlib.h>
#include <string.h>

#include "plugins/onnxruntime/compute.h"
#include "plugins/onnxruntime/report.h"
#include "plugins/onnxruntime/translate.h"

typedef struct {
    cvy_ort_ep_calls calls; /* first, since the runtime knows the provider by this */
    cvy_ort_session session;
    cvy_ort_part *offered; /* for the latest graph, and not compiled yet */
    int part_count;
    bool has_compiled;
    bool barred; /* from the latest graph */
} provider;

static void withdraw_offers(provider *p)
{
    while (p->offered) {
        cvy_ort_part *part = p->offered;
        p->offered = part->next;
        cvy_ort_part_destroy(part);
    }
}

static OrtStatus *offer(const cvy_ort_model *model, const cvy_ort_groups *groups, int first,
                        OrtEpGraphSupportInfo *support)
{
    const cvy_ort_fusion_options options = {CVY_ORT_API_VERSION,
                                            .drop_constant_initializers = true};
    const OrtNode **nodes = malloc((model->node_count - first) * sizeof(const OrtNode *));
    size_t count = 0;
    if (!nodes)
        return cvy_ort_no_memory();
    for (int n = first; n >= 0; n = groups->next[n])
        nodes[count++] = model->nodes[n].handle;
    OrtStatus *status = cvy_ort.EpGraphSupportInfo_AddNodesToFuse(
        support, nodes, count, (const OrtNodeFusionOptions *)&options);
    free(nodes);
    return status;
}

/* The group's part, or NULL and why it has none. */
static cvy_ort_part *make_part(provider *p, const cvy_ort_translation *t,
                               const cvy_ort_groups *groups, int first, const char **why)
{
    bool convolves = false;
    cvy_ort_part *part;
    *why = t->units[first].why;
    if (!t->units[first].owner->claimed)
        return NULL;
    for (int n = first; n >= 0; n = groups->next[n])
        convolves |= t->units[n].convolves;
    /* The runtime's own kernels and fusions serve the rest as well. */
    *why = "its part would hold no convolution";
    if (!convolves && !p->session.claim_all)
        return NULL;
    *why = "before 1.25, ONNX Runtime lets a plug-in take nodes of the main graph only";
    if (p->barred)
        return NULL;
    const convoy_status status = cvy_ort_part_create(&p->session, t, groups, first, &part);
    if (status) {
        *why = status == CONVOY_ERROR_MEMORY ? "out of memory" : convoy_last_error();
        return NULL;
    }
    part->number = ++p->part_count;
    part->next = p->offered;
    return p->offered = part;
}

static bool is_ours(const cvy_ort_node *node)
{
    return node->provider && !strcmp(node->provider, CVY_ORT_NAME);
}

static OrtStatus *offer_parts(provider *p, cvy_ort_model *model, OrtEpGraphSupportInfo *support)
{
    cvy_ort_translation t;
    cvy_ort_groups groups = {0};
    OrtStatus *status = cvy_ort_translate(model, p->session.claim_all, &t);
    if (!status)
        status = cvy_ort_partition(&t, &groups);
    for (int first = 0; !status && first < model->node_count; first++) {
        const char *why;
        if (groups.first[first] != first || is_ours(&model->nodes[first]))
            continue;
        const cvy_ort_part *part = make_part(p, &t, &groups, first, &why);
        for (int n = first; n >= 0; n = groups.next[n])
            cvy_ort_report_node(&p->session, &model->nodes[n], part, why);
        if (part)
            status = offer(model, &groups, first, support);
    }
    cvy_ort_groups_free(&groups);
    cvy_ort_translation_free(&t);
    return status;
}

static bool has_convolution(const cvy_ort_model *model)
{
    for (const cvy_ort_node *node = model->nodes; node < model->nodes + model->node_count; node++)
        if (!node->provider && (cvy_ort_is(node, "Conv") || cvy_ort_is(node, "ConvTranspose") ||
                                cvy_ort_is(node, "QLinearConv") || cvy_ort_is(node, "ConvInteger")))
            return true;
    return false;
}

/* Before 1.25, the runtime numbers a plug-in's parts from 0 in each graph that it shows, and then
 * fails on the clash of their names. */
static bool would_clash(const provider *p, const OrtGraph *graph)
{
    const OrtNode *parent = NULL;
    cvy_ort_succeeded(cvy_ort.Graph_GetParentNode(graph, &parent));
    return (parent || p->has_compiled) && strverscmp(cvy_ort.GetVersionString(), "1.25") < 0;
}

static OrtStatus *get_capability(OrtEp *ep, const OrtGraph *graph, OrtEpGraphSupportInfo *support)
{
    provider *p = (provider *)ep;
    cvy_ort_model model;
    withdraw_offers(p);
    p->barred = would_clash(p, graph);
    OrtStatus *status = cvy_ort_model_read(graph, &model);
    /* Without a convolution there is no part, and only the report would tell the difference. */
    if (!status && model.node_count &&
        (p->session.claim_all || p->session.report || has_convolution(&model)))
        status = offer_parts(p, &model, support);
    cvy_ort_model_free(&model);
    return status;
}

static cvy_ort_part *take_offered(provider *p, const cvy_ort_model *nodes)
{
    for (cvy_ort_part **link = &p->offered; *link; link = &(*link)->next)
        for (int n = 0; n < nodes->node_count; n++)
            if (nodes->nodes[n].id == (*link)->node_id) {
                cvy_ort_part *part = *link;
                *link = part->next;
                return part;
            }
    return NULL;
}

static OrtStatus *compile_part(provider *p, const OrtGraph *graph, const OrtNode *fused,
                               OrtNodeComputeInfo **info)
{
    cvy_ort_model nodes;
    OrtStatus *status = cvy_ort_model_read(graph, &nodes);
    cvy_ort_part *part = status ? NULL : take_offered(p, &nodes);
    if (!status)
        status = part ? cvy_ort_part_bind(part, &nodes, fused)
                      : cvy_ort_error(CVY_ORT_FAIL, "asked to compile nodes that it did not claim");
    if (status)
        cvy_ort_part_destroy(part);
    else
        *info = (OrtNodeComputeInfo *)part;
    cvy_ort_model_free(&nodes);
    return status;
}

static OrtStatus *compile(OrtEp *ep, const OrtGraph **graphs, const OrtNode **fused, size_t count,
                          OrtNodeComputeInfo **infos, OrtNode **contexts)
{
    OrtStatus *status = NULL;
    (void)contexts;
    ((provider *)ep)->has_compiled = true;
    for (size_t i = 0; !status && i < count; i++)
        status = compile_part((provider *)ep, graphs[i], fused[i], &infos[i]);
    return status;
}

static void release_parts(OrtEp *ep, OrtNodeComputeInfo **infos, size_t count)
{
    (void)ep;
    for (size_t i = 0; i < count; i++)
        cvy_ort_part_destroy((cvy_ort_part *)infos[i]);
}

static const char *get_name(const OrtEp *ep)
{
    (void)ep;
    return CVY_ORT_NAME;
}

OrtStatus *cvy_ort_provider_create(const OrtSessionOptions *options, OrtEp **ep)
{
    provider *p = calloc(1, sizeof *p);
    if (!p)
        return cvy_ort_no_memory();
    p->calls = (cvy_ort_ep_calls){.ort_version_supported = CVY_ORT_API_VERSION,
                                  .GetName = get_name,
                                  .GetCapability = get_capability,
                                  .Compile = compile,
                                  .ReleaseNodeComputeInfos = release_parts};
    OrtStatus *status = cvy_ort_session_open(options, &p->session);
    if (status)
        cvy_ort_provider_destroy((OrtEp *)p);
    else
        *ep = (OrtEp *)p;
    return status;
}

void cvy_ort_provider_destroy(OrtEp *ep)
{
    provider *p = (provider *)ep;
    if (!p)
        return;
    withdraw_offers(p);
    cvy_ort_session_close(&p->session);
    free(p);
}
