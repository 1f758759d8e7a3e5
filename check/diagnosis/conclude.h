/* Turns the best account into causes and a verdict. */
#ifndef CVY_CHECK_DIAGNOSIS_CONCLUDE_H
#define CVY_CHECK_DIAGNOSIS_CONCLUDE_H

#include "check/diagnosis/diagnose.h"
#include "check/diagnosis/precision.h"

#define CVY_MOST_BITS 24.0

void cvy_note_step(const cvy_evidence *e, const cvy_reading *readings, const char *text,
                   cvy_diagnosis *d);

void cvy_conclude(const cvy_evidence *e, const cvy_inquiry *q, const cvy_choice *choice,
                  cvy_diagnosis *d);

#endif
