/* Names hardware and vendor versions, and lets the entries that match overrule the estimate. */
#include "dispatch/tuned.h"

#include <stdio.h>
#include <string.h>

#include "core/text.h"
#include "dispatch/modules.h"

typedef struct {
    char text[160];
} word;

static word as_word(const char *text)
{
    word w;
    snprintf(w.text, sizeof w.text, "%s", text);
    for (char *c = w.text; *c; c++)
        *c = *c > ' ' && *c < 0x7f ? *c : '_';
    return w;
}

static word hardware_key(const convoy_context *context, convoy_device device)
{
    cvy_reason name;
    if (device == CONVOY_DEVICE_CPU)
        cvy_explain(&name, "%s/%s", context->topology.model, cvy_isa_name(context->cpu.isa));
    else
        cvy_explain(&name, "%s/%dSM", context->machine.gpu.name,
                    context->machine.gpu.multiprocessors);
    return as_word(name.text);
}

static word vendor_key(convoy_device device)
{
    return as_word(cvy_module_version(cvy_vendor_of(device)));
}

static bool applies(const cvy_query *query, const cvy_tuned *entry, convoy_device device,
                    cvy_entry *choice, cvy_reason *why)
{
    if (strcmp(entry->vendor, CVY_NO_VENDOR) != 0) {
        const word present = vendor_key(device);
        if (strcmp(entry->vendor, present.text) != 0)
            return cvy_decline(why, "it was timed with %s, and this process has %s", entry->vendor,
                               *present.text ? present.text : "none");
    }
    cvy_query named = *query;
    cvy_entry found;
    named.options.solver = entry->solver;
    if (cvy_choose(&named, &found, why) != CONVOY_OK)
        return false;
    if (strcmp(found.name, entry->solver) != 0 || found.candidate.solver->device != device)
        return cvy_decline(why, "there is no candidate %s any more", entry->solver);
    if (found.candidate.faulty)
        return cvy_decline(why, "%s is known to be wrong here", entry->solver);
    *choice = found;
    return true;
}

static void follow(const cvy_query *query, const cvy_tuned *entries, int64_t count,
                   cvy_entry *choice)
{
    const convoy_device device = choice->candidate.solver->device;
    const word hardware = hardware_key(query->context, device);
    const cvy_tuned *followed = NULL;
    cvy_reason why;
    cvy_explain(&why, "it is for %s, and this is %s", entries->hardware, hardware.text);
    /* Where a vendor's entry applies, that vendor beat our best. */
    for (const cvy_tuned *entry = entries; entry < entries + count; entry++)
        if (strcmp(entry->hardware, hardware.text) == 0 &&
            (!followed || strcmp(entry->vendor, CVY_NO_VENDOR) != 0) &&
            applies(query, entry, device, choice, &why))
            followed = entry;
    choice->tuned = followed != NULL;
    if (!followed)
        cvy_explain(&choice->untuned, "%s", why.text);
}

convoy_status cvy_choose_tuned(const cvy_query *query, cvy_entry *choice, cvy_reason *why)
{
    const cvy_tuning *tuning = &query->context->tuning;
    const convoy_status status = cvy_choose(query, choice, why);
    if (status != CONVOY_OK || tuning->count == 0 || query->problem->x[0] == 0)
        return status;
    int64_t count;
    const cvy_tuned *entries =
        cvy_tuning_find(tuning, cvy_format(query->problem, false).text, &count);
    if (entries && query->options.solver && *query->options.solver)
        cvy_explain(&choice->untuned, "a solver was named");
    else if (entries && query->options.batch_invariant)
        cvy_explain(&choice->untuned, "batch invariance rules out a choice for one batch size");
    else if (entries)
        follow(query, entries, count, choice);
    return CONVOY_OK;
}

convoy_status cvy_tuned_record(convoy_context *context, const convoy_problem *normal,
                               convoy_device device, const char *solver, double seconds,
                               bool with_vendor, cvy_reason *why)
{
    const char *vendor_name = cvy_module_name(cvy_vendor_of(device));
    const bool vendor_won = strncmp(solver, vendor_name, strlen(vendor_name)) == 0;
    const word hardware = hardware_key(context, device);
    const word vendor = with_vendor ? vendor_key(device) : as_word(CVY_NO_VENDOR);
    const cvy_problem_text problem = cvy_format(normal, false);
    char time[32];
    snprintf(time, sizeof time, "%.4g", seconds);
    const cvy_tuned entry = {.problem = problem.text,
                             .hardware = hardware.text,
                             .vendor = vendor_won ? vendor.text : CVY_NO_VENDOR,
                             .solver = solver,
                             .time = time};
    return cvy_tuning_put(&context->tuning, &entry, vendor.text, why);
}
