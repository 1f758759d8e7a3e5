/* Puts one implementation through each kind of data, and keeps what was found. */
#ifndef CVY_CHECK_AUDIT_H
#define CVY_CHECK_AUDIT_H

#include "check/diagnosis/diagnose.h"
#include "check/trial.h"

typedef struct cvy_subject {
    const convoy_problem *normal;
    cvy_work run; /* on the trial's tensors */
    void *argument;
    /* What a candidate says of its rounding, to which it is held. Without that, the subject may do
     * whatever `math` admits, and `context` screens all of y. */
    const cvy_accuracy *declared;
    const convoy_context *context;
} cvy_subject;

/* Plain data, which starts zeroed. */
typedef struct cvy_findings {
    bool failed;
    cvy_reason failure; /* the first, on one line */
    cvy_causes causes;
    double error_over_bound;
    /* On normal data. */
    cvy_width precision;
    double effective_bits;
    /* Habits, which fail only a candidate that does not declare them. */
    bool varies, loses_nan;
} cvy_findings;

/* Runs the subject on a trial with that kind of data; on normal data twice. A status other than
 * CONVOY_OK is the subject's or the device's. *d is meaningful unless the subject declared its
 * rounding and passed. */
convoy_status cvy_audit_trial(const cvy_subject *subject, cvy_trial *trial, cvy_data_kind kind,
                              cvy_findings *findings, cvy_diagnosis *d, cvy_reason *why);

void cvy_findings_fail(cvy_findings *findings, cvy_data_kind kind, const char *text);

#endif
