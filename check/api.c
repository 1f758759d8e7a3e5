/* The public calls for diagnosis and audits. */
#include "dispatch/api.h"

#include <stdlib.h>

#include "check/audit.h"
#include "check/margin.h"
#include "check/scan.h"
#include "core/writer.h"

typedef struct {
    convoy_report shown;
    const char *causes[CVY_CAUSE_COUNT];
    char *text;
} owned_report;

void convoy_report_destroy(convoy_report *report)
{
    if (report)
        free(((owned_report *)report)->text);
    free(report);
}

/* Closes the writer. */
static convoy_status make_report(const cvy_findings *f, cvy_writer *writer, convoy_report **report,
                                 cvy_reason *why)
{
    char *text;
    const convoy_status status = cvy_writer_close(writer, &text, why);
    if (status != CONVOY_OK)
        return status;
    owned_report *r = malloc(sizeof *r);
    if (!r) {
        free(text);
        return cvy_no_memory(why, "a report");
    }
    *r = (owned_report){.text = text};
    r->shown = (convoy_report){.size = sizeof r->shown,
                               .ok = !f->failed,
                               .causes = r->causes,
                               .error_over_bound = f->error_over_bound,
                               .effective_bits = f->effective_bits,
                               .text = text};
    for (cvy_cause cause = 0; cause < CVY_CAUSE_COUNT; cause++)
        if (cvy_has_cause(f->causes, cause))
            r->causes[r->shown.cause_count++] = cvy_cause_name(cause);
    *report = &r->shown;
    return CONVOY_OK;
}

static convoy_status check_tensors(const convoy_problem *p, const convoy_tensors *t,
                                   cvy_reason *why)
{
    for (cvy_operand_id id = 0; id < CVY_OPERANDS; id++) {
        const cvy_operand o = cvy_operand_of(p, id);
        const void *data = cvy_operand_in(t, id);
        const size_t alignment = (size_t)cvy_element_bytes(o.dtype);
        const bool unused = p->x[0] == 0 && (o.bytes == 0 || id < CVY_INPUT_OPERANDS);
        if (!unused && o.present != (data != NULL))
            return cvy_invalid(why, "%s is %s", cvy_operand_name(id),
                               o.present ? "NULL, but the problem needs it"
                                         : "given, but the problem has none");
        if (!unused && (uintptr_t)data % alignment != 0)
            return cvy_invalid(why, "%s at %p is not aligned to %zu bytes", cvy_operand_name(id),
                               data, alignment);
    }
    if (t->y && t->y == t->residual)
        return cvy_invalid(why, "the residual is y: a diagnosis needs it as it was before the run");
    return CONVOY_OK;
}

static convoy_status diagnose(const convoy_context *context, const convoy_problem *normal,
                              const convoy_tensors *t, convoy_report **report, cvy_reason *why)
{
    const cvy_case c = {normal, *t, cvy_operand_in(t, cvy_result_of(normal->pass)),
                        &context->cpu.pool, .screen = context};
    cvy_diagnosis d;
    convoy_status status = check_tensors(normal, t, why);
    if (status != CONVOY_OK || (status = cvy_diagnose(&c, &d, why)) != CONVOY_OK)
        return status;
    cvy_writer writer;
    if (cvy_writer_open(&writer))
        cvy_diagnosis_write(&d, writer.stream);
    const cvy_findings findings = {.failed = d.faults != 0,
                                   .causes = d.causes,
                                   .error_over_bound = d.error_over_bound,
                                   .effective_bits = d.effective_bits};
    return make_report(&findings, &writer, report, why);
}

convoy_status convoy_diagnose(convoy_context *context, const convoy_problem *problem,
                              const convoy_tensors *tensors, convoy_report **report)
{
    CVY_REQUIRE(context);
    CVY_REQUIRE(problem);
    CVY_REQUIRE(tensors);
    CVY_REQUIRE(report);
    cvy_reason why;
    convoy_problem normal;
    convoy_tensors taken;
    convoy_status status = cvy_take_problem(problem, &normal, &why);
    if (status == CONVOY_OK)
        status = cvy_take_struct("convoy_tensors", tensors, &taken, sizeof taken, &why);
    if (status == CONVOY_OK)
        status = diagnose(context, &normal, &taken, report, &why);
    return cvy_publish(status, &why);
}

/* ----------------------------------------------------------------------------------- audit */

typedef struct {
    const convoy_context *context;
    convoy_problem normal;
    convoy_audit_options options;
    convoy_implementation implementation;
    void *argument;
    convoy_tensors tensors;
    const cvy_trial *on_host; /* whose tensors they are; NULL where they are on a GPU */
    cvy_data_kind kind;       /* of the tensors */
    cvy_findings findings;
    cvy_diagnosis latest, shown; /* the first that failed, or else that of normal data */
    cvy_data_kind shown_kind;
} audit;

static void fail_stray_write(audit *a, const cvy_reason *finding)
{
    cvy_findings_fail(&a->findings, a->kind, finding->text);
    a->findings.causes |= CVY_CAUSE(UNEXPLAINED);
    a->findings.error_over_bound = INFINITY;
}

static void check_margins(audit *a)
{
    for (cvy_operand_id id = CVY_INPUT_OPERANDS; id < CVY_OPERANDS; id++) {
        const void *data = cvy_operand_in(&a->tensors, id);
        cvy_reason finding;
        if (!data || cvy_margins_are_intact(data, cvy_operand_of(&a->normal, id).bytes, &finding))
            continue;
        cvy_locate(&finding, "memory outside %s was written", cvy_operand_name(id));
        fail_stray_write(a, &finding);
    }
}

static void digest_inputs(const audit *a, uint64_t digests[CVY_INPUT_OPERANDS])
{
    for (cvy_operand_id id = 0; id < CVY_INPUT_OPERANDS; id++) {
        const cvy_operand o = cvy_operand_of(&a->normal, id);
        const cvy_host_tensor input = {cvy_operand_in(&a->tensors, id), o.dtype, o.view};
        digests[id] = input.data ? cvy_digest(cvy_trial_pool(a->on_host), &input) : 0;
    }
}

/* The reference reads the same memory, so it would take changed inputs for the real ones. */
static void check_inputs(audit *a, const uint64_t before[CVY_INPUT_OPERANDS])
{
    uint64_t after[CVY_INPUT_OPERANDS];
    digest_inputs(a, after);
    for (cvy_operand_id i = 0; i < CVY_INPUT_OPERANDS; i++) {
        if (after[i] == before[i])
            continue;
        cvy_reason finding;
        cvy_explain(&finding, "the input %s was changed", cvy_operand_name(i));
        fail_stray_write(a, &finding);
    }
}

static convoy_status call(void *argument, void *stream, cvy_reason *why)
{
    (void)stream;
    audit *a = argument;
    uint64_t digests[CVY_INPUT_OPERANDS] = {0};
    if (a->on_host)
        digest_inputs(a, digests);
    const int32_t result = a->implementation(a->argument, &a->normal, &a->tensors);
    if (a->on_host) {
        check_margins(a);
        check_inputs(a, digests);
    }
    return result == 0 ? CONVOY_OK
                       : cvy_fail(why, CONVOY_ERROR_DECLINED, "the implementation returned %d",
                                  (int)result);
}

static convoy_status audit_kind(audit *a, cvy_data_kind kind, cvy_reason *why)
{
    const convoy_context *context = a->context;
    const cvy_device *device =
        context->wanted == CONVOY_DEVICE_CUDA ? &context->gpu : &context->cpu;
    const cvy_heap *heap = device == &context->cpu ? &cvy_heap_with_margins : NULL;
    /* The diagnosis draws its own sample. */
    const cvy_trial_options options = {kind, a->options.seed, .budget = 1, .heap = heap,
                                       .pool = &context->cpu.pool};
    cvy_trial *trial;
    convoy_status status = cvy_trial_create_with(&a->normal, device, &options, &trial, why);
    if (status != CONVOY_OK)
        return status;
    const cvy_subject subject = {&a->normal, call, a, .context = context};
    a->tensors = cvy_trial_inputs(trial);
    a->kind = kind;
    a->on_host = heap ? trial : NULL;
    status = cvy_audit_trial(&subject, trial, kind, &a->findings, &a->latest, why);
    cvy_trial_destroy(trial);
    if (kind == CVY_DATA_NORMAL || a->latest.faults) {
        a->shown = a->latest;
        a->shown_kind = kind;
    }
    return status;
}

static void write_audit(const audit *a, FILE *out)
{
    const cvy_findings *f = &a->findings;
    if (f->failed)
        fprintf(out, "The audit failed on %s.\n", f->failure.text);
    else
        fputs("The audit passed on normal, positive, integer and NaN data.\n", out);
    if (f->varies)
        fputs("Note: a second run gave other bits.\n", out);
    if (f->failed && !a->shown.faults)
        return;
    fprintf(out, "\nOn %s data the result is ", cvy_data_name(a->shown_kind));
    cvy_diagnosis_write(&a->shown, out);
}

static convoy_status run_audit(audit *a, convoy_report **report, cvy_reason *why)
{
    for (cvy_data_kind kind = 0; kind < CVY_DATA_EVEN_KINDS && !a->findings.failed; kind++) {
        const convoy_status status = audit_kind(a, kind, why);
        if (status != CONVOY_OK)
            return status;
    }
    cvy_writer writer;
    if (cvy_writer_open(&writer))
        write_audit(a, writer.stream);
    return make_report(&a->findings, &writer, report, why);
}

convoy_status convoy_audit(convoy_context *context, const convoy_problem *problem,
                           const convoy_audit_options *options,
                           convoy_implementation implementation, void *argument,
                           convoy_report **report)
{
    CVY_REQUIRE(context);
    CVY_REQUIRE(problem);
    CVY_REQUIRE(implementation);
    CVY_REQUIRE(report);
    cvy_reason why;
    audit a = {.context = context, .implementation = implementation, .argument = argument};
    convoy_status status = cvy_take_problem(problem, &a.normal, &why);
    if (status == CONVOY_OK)
        status =
            cvy_take_struct("convoy_audit_options", options, &a.options, sizeof a.options, &why);
    if (status == CONVOY_OK)
        status = run_audit(&a, report, &why);
    return cvy_publish(status, &why);
}
