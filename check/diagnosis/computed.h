/* Tells wrong outputs that were computed from stale ones. */
#ifndef CVY_CHECK_DIAGNOSIS_COMPUTED_H
#define CVY_CHECK_DIAGNOSIS_COMPUTED_H

#include "check/diagnosis/evidence.h"

/* True, with the evidence in words, if the values that e->readings show to be wrong came from these
 * inputs. False proves nothing. */
bool cvy_were_computed(const cvy_evidence *e, const cvy_account *account, cvy_reason *evidence);

#endif
