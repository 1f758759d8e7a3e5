/* The diagnosis of a quantized problem. */
#ifndef CVY_CHECK_DIAGNOSIS_QUANTIZED_H
#define CVY_CHECK_DIAGNOSIS_QUANTIZED_H

#include "check/diagnosis/diagnose.h"

/* Fills in a diagnosis that has only its problem and its count of outputs, from the points. */
convoy_status cvy_examine_quantized(const cvy_evidence *e, cvy_diagnosis *d, cvy_reason *why);

#endif
