/* Walks the solvers and the vendor modules, and applies the caller's restrictions. */
#include "dispatch/enumerate.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "dispatch/cost.h"
#include "dispatch/modules.h"
#include "dispatch/resources.h"
#include "dispatch/solvers.h"

typedef struct {
    cvy_offers offers;
    const cvy_query *query;
    cvy_listener *listener;
    cvy_request request;
    const char *prefix;
    bool names_variant;
    double packing_share;     /* that each run pays */
    const cvy_solver *solver; /* that is being asked */
    int taken;                /* of its candidates */
} enumeration;

void cvy_candidate_name(const cvy_candidate *candidate, char name[CONVOY_SOLVER_NAME_SIZE])
{
    snprintf(name, CONVOY_SOLVER_NAME_SIZE, "%.30s%s%s", candidate->solver->name,
             *candidate->variant ? ":" : "", candidate->variant);
}

const cvy_device *cvy_context_device(const convoy_context *context, convoy_device kind)
{
    return kind == CONVOY_DEVICE_CPU ? &context->cpu : context->gpu.ops ? &context->gpu : NULL;
}

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

static bool is_wanted(const enumeration *c, const char *name, convoy_device device)
{
    const convoy_device wanted = c->query->context->wanted;
    return (wanted == device || wanted == CONVOY_DEVICE_AUTO) &&
           (starts_with(name, c->prefix) ||
            (starts_with(c->prefix, name) && c->prefix[strlen(name)] == ':'));
}

/* A check of every candidate meets the faulty ones, and then plans each by its whole name. */
static bool may_be_faulty(const enumeration *c, const cvy_candidate *candidate)
{
    char name[CONVOY_SOLVER_NAME_SIZE];
    cvy_candidate_name(candidate, name);
    return c->query->breadth == CVY_EVERY || strcmp(name, c->prefix) == 0;
}

static void take(cvy_offers *offers, const cvy_candidate *offered)
{
    enumeration *c = (enumeration *)offers;
    const convoy_plan_options *options = &c->query->options;
    if (c->names_variant && !starts_with(offered->variant, strchr(c->prefix, ':') + 1))
        return;
    cvy_candidate candidate = *offered;
    candidate.solver = c->solver;
    candidate.accuracy.foreign = c->solver->vendor;
    if (c->packing_share > 0)
        candidate.seconds += c->packing_share * cvy_packing_seconds(c->request.machine, &candidate);
    c->taken++;

    cvy_reason barred;
    const size_t workspace = cvy_workspace_total(&candidate, 1);
    const bool admitted =
        (!candidate.faulty || may_be_faulty(c, &candidate) ||
         cvy_decline(&barred, "is known to be wrong here, so it runs only by its whole name")) &&
        (!candidate.untried || c->request.breadth == CVY_EVERY ||
         cvy_decline(&barred, "has never run on real hardware, so it runs only when named")) &&
        (!c->request.weight_format || candidate.weight_format == c->request.weight_format ||
         cvy_decline(&barred, "reads weights in another format than the one asked for")) &&
        (!options->workspace_cap || workspace <= options->workspace_cap ||
         cvy_decline(&barred, "needs %zu bytes of workspace, over the cap of %zu", workspace,
                     options->workspace_cap));
    c->listener->offered(c->listener, &candidate, admitted ? NULL : barred.text);
}

static bool device_is_there(const enumeration *c, convoy_device device, cvy_reason *why)
{
    const convoy_context *context = c->query->context;
    return device == CONVOY_DEVICE_CPU || context->machine.gpu.capability > 0 ||
           cvy_decline(why, "no GPU: %s", context->no_gpu.text);
}

static void ask(enumeration *c, const cvy_solver *solver)
{
    cvy_reason why;
    c->solver = solver;
    c->taken = 0;
    c->request.device = cvy_context_device(c->query->context, solver->device);
    if (!*c->prefix && solver->named_only)
        cvy_explain(&why, "runs only when named");
    else if (cvy_is_capable(&solver->capabilities, c->request.problem, &why) &&
             device_is_there(c, solver->device, &why) &&
             solver->list(&c->request, &c->offers, &why) && c->taken == 0)
        cvy_explain(&why, "has no candidate named %s for this problem", c->prefix);
    if (c->taken == 0)
        c->listener->declined(c->listener, solver->name, solver, why.text);
}

static bool vendor_may_compete(const enumeration *c, convoy_device device, cvy_reason *why)
{
    if (!c->query->options.allow_vendors && !*c->prefix)
        return cvy_decline(why, "vendors compete only when allowed or named");
    if (c->query->options.batch_invariant)
        return cvy_decline(why, "a vendor cannot promise batch invariance");
    return device_is_there(c, device, why) &&
           (cvy_context_device(c->query->context, device) ||
            cvy_decline(why, "cannot plan for a GPU that is only described"));
}

static convoy_status unknown_solver(enumeration *c, cvy_reason *why)
{
    const char *asked = c->prefix;
    cvy_reason known = {""};
    c->prefix = "";
    for (convoy_device device = CONVOY_DEVICE_CPU; device <= CONVOY_DEVICE_CUDA; device++)
        if (is_wanted(c, "", device))
            cvy_append(&known, ", %s", cvy_module_name(cvy_vendor_of(device)));
    const cvy_solver *solver;
    for (int i = 0; (solver = cvy_solver_at(i)); i++)
        if (is_wanted(c, "", solver->device))
            cvy_append(&known, ", %s", solver->name);
    return cvy_invalid(why, "no solver for this device starts with \"%s\"; there are%s", asked,
                       known.text + 1);
}

convoy_status cvy_enumerate(const cvy_query *query, cvy_listener *listener, cvy_reason *why)
{
    const convoy_plan_options *options = &query->options;
    if (options->runs_per_packing < 0)
        return cvy_invalid(why, "runs_per_packing is %" PRId64 ", needs 0 or more",
                           options->runs_per_packing);
    cvy_problem problem;
    cvy_lower(query->problem, &problem);
    enumeration c = {.offers = {take}, .query = query, .listener = listener};
    c.prefix = options->solver ? options->solver : "";
    c.names_variant = strchr(c.prefix, ':') != NULL;
    if (options->runs_per_packing > 0 && !options->weight_format)
        c.packing_share = 1 / (double)options->runs_per_packing;
    c.request = (cvy_request){
        .problem = &problem,
        .given = query->problem,
        .machine = &query->context->machine,
        .breadth = c.names_variant ? CVY_EVERY : query->breadth,
        .weight_format = cvy_is_pooling(problem.op) || problem.pass == CONVOY_PASS_DW
                             ? 0
                             : options->weight_format,
        .workspace_cap = cvy_solver_cap(options->workspace_cap),
        .batch_invariant = options->batch_invariant,
        .variant = c.names_variant ? strchr(c.prefix, ':') + 1 : NULL,
        .packing_seconds =
            c.packing_share * cvy_transformed_byte_seconds(&query->context->machine.cpu),
    };

    int wanted = 0;
    const cvy_solver *solver;
    for (int i = 0; (solver = cvy_solver_at(i)); i++)
        if (is_wanted(&c, solver->name, solver->device)) {
            wanted++;
            ask(&c, solver);
        }
    for (convoy_device device = CONVOY_DEVICE_CPU; device <= CONVOY_DEVICE_CUDA; device++) {
        const char *name = cvy_module_name(cvy_vendor_of(device));
        if (!is_wanted(&c, name, device))
            continue;
        wanted++;
        cvy_reason absent;
        const cvy_module *module = vendor_may_compete(&c, device, &absent)
                                       ? cvy_module_load(cvy_vendor_of(device), &absent)
                                       : NULL;
        if (module)
            ask(&c, module->solver);
        else
            listener->declined(listener, name, NULL, absent.text);
    }
    return wanted ? CONVOY_OK : unknown_solver(&c, why);
}
