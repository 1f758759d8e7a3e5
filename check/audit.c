/* The judge decides against a declared bound; the diagnosis finds the precision and the cause. */
#include "check/audit.h"

#include "check/scan.h"

/* Products of the reference for each pass of a diagnosis. */
enum { PRECISION_BUDGET = 100000, FAILURE_BUDGET = 2000000 };

void cvy_findings_fail(cvy_findings *findings, cvy_data_kind kind, const char *text)
{
    if (!findings->failed)
        cvy_explain(&findings->failure, "%s data: %s", cvy_data_name(kind), text);
    findings->failed = true;
}

static convoy_status run_once(const cvy_subject *s, cvy_trial *trial, cvy_reason *why)
{
    convoy_status status = cvy_trial_poison(trial, why);
    if (status == CONVOY_OK)
        status = s->run(s->argument, NULL, why);
    return status == CONVOY_OK ? cvy_trial_fetch(trial, why) : status;
}

static cvy_verdict judge_gaps(const cvy_trial *trial)
{
    const cvy_reference *r = cvy_trial_reference(trial);
    const cvy_host_tensor y = {cvy_trial_output(trial), r->dtypes[CVY_Y], r->y};
    cvy_verdict verdict = {.ok = true};
    cvy_judge_gaps(&y, cvy_trial_pool(trial), &verdict);
    return verdict;
}

static convoy_status diagnose(const cvy_subject *s, const cvy_trial *trial,
                              const cvy_verdict *verdict, cvy_diagnosis *d, cvy_reason *why)
{
    const cvy_case c = {.normal = s->normal,
                        .inputs = cvy_trial_reference(trial)->given,
                        .y = cvy_trial_output(trial),
                        .pool = cvy_trial_pool(trial),
                        .budget = !s->declared  ? 0
                                  : verdict->ok ? PRECISION_BUDGET
                                                : FAILURE_BUDGET,
                        .screen = s->declared ? NULL : s->context,
                        .suspect = verdict->wrong ? &verdict->worst : NULL,
                        .facts = cvy_trial_facts(trial)};
    return cvy_diagnose(&c, d, why);
}

static void take_diagnosis(const cvy_subject *s, const cvy_diagnosis *d, cvy_data_kind kind,
                           cvy_findings *f)
{
    const bool may_lose_nan = s->declared && s->declared->swallows_nan;
    const cvy_causes faults = d->faults & ~(may_lose_nan ? CVY_CAUSE(NAN) : 0);
    f->causes |= d->causes;
    if (!s->declared)
        f->error_over_bound = fmax(f->error_over_bound, d->error_over_bound);
    if (kind == CVY_DATA_NORMAL) {
        f->precision = d->precision;
        f->effective_bits = d->effective_bits;
    }
    for (cvy_cause cause = 0; cause < CVY_CAUSE_COUNT; cause++)
        if (cvy_has_cause(faults, cause))
            cvy_findings_fail(f, kind, d->details[cause]);
}

/* A result that fails as a direct sum may pass as an FFT, where the subject could hide one. Spread
 * NaNs alone are no evidence of that. */
static cvy_verdict judge_declared(const cvy_subject *s, const cvy_trial *trial, cvy_data_kind kind,
                                  cvy_findings *f)
{
    const cvy_verdict direct = cvy_trial_verdict(trial, s->declared);
    if (direct.ok || s->declared->unstated_gain == 0 ||
        (kind == CVY_DATA_NON_FINITE && !cvy_has_cause(f->causes, CVY_CAUSE_TRANSFORM)))
        return direct;
    cvy_accuracy fft = *s->declared;
    fft.foreign = true;
    fft.gain = fft.unstated_gain;
    for (int a = 0; a < s->normal->rank; a++)
        fft.reach[CVY_AXES - s->normal->rank + a] = s->normal->x[2 + a];
    const cvy_verdict transformed = cvy_trial_verdict(trial, &fft);
    if (!transformed.ok)
        return direct;
    f->causes |= CVY_CAUSE(TRANSFORM);
    return transformed;
}

static convoy_status judge(const cvy_subject *s, const cvy_trial *trial, cvy_data_kind kind,
                           cvy_findings *f, cvy_diagnosis *d, cvy_reason *why)
{
    const cvy_verdict verdict = s->declared ? judge_declared(s, trial, kind, f) : judge_gaps(trial);
    f->error_over_bound = fmax(f->error_over_bound, verdict.error_over_bound);
    if (verdict.lost_nans > 0) {
        f->loses_nan = true;
        f->causes |= CVY_CAUSE(NAN);
    }
    if (verdict.ok && s->declared && kind != CVY_DATA_NORMAL)
        return CONVOY_OK;
    const convoy_status status = diagnose(s, trial, &verdict, d, why);
    if (status != CONVOY_OK)
        return status;
    if (!verdict.ok) {
        cvy_findings_fail(f, kind, verdict.finding.text);
        f->causes |= d->faults ? 0 : CVY_CAUSE(UNEXPLAINED);
    }
    take_diagnosis(s, d, kind, f);
    return CONVOY_OK;
}

convoy_status cvy_audit_trial(const cvy_subject *s, cvy_trial *trial, cvy_data_kind kind,
                              cvy_findings *f, cvy_diagnosis *d, cvy_reason *why)
{
    convoy_status status = run_once(s, trial, why);
    if (status == CONVOY_OK)
        status = judge(s, trial, kind, f, d, why);
    if (status != CONVOY_OK || kind != CVY_DATA_NORMAL || f->failed)
        return status;
    const uint64_t digest = cvy_trial_digest(trial);
    if ((status = run_once(s, trial, why)) != CONVOY_OK || cvy_trial_digest(trial) == digest)
        return status;
    f->varies = true;
    status = judge(s, trial, kind, f, d, why);
    if (s->declared && !s->declared->varies)
        cvy_findings_fail(f, kind, "a second run gave other bits");
    return status;
}
