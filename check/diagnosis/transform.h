/* Recognises the errors of Winograd's algorithm and of the FFT. */
#ifndef CVY_CHECK_DIAGNOSIS_TRANSFORM_H
#define CVY_CHECK_DIAGNOSIS_TRANSFORM_H

#include "check/diagnosis/precision.h"

/* Sets q->account.transform where the errors exceed a direct sum's in a transform's manner. */
void cvy_find_transform(const cvy_evidence *e, cvy_inquiry *q);

#endif
