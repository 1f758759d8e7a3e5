/* Where the wrong outputs lie. */
#ifndef CVY_CHECK_DIAGNOSIS_REGION_H
#define CVY_CHECK_DIAGNOSIS_REGION_H

#include "check/diagnosis/precision.h"

/* Words the place and the contents of the inquiry's wrong outputs, of which there must be some.
 * True if they were never written: NaN, zero, or a solid region of unrelated values that
 * nothing shows to have been computed. */
bool cvy_find_unwritten(const cvy_evidence *e, const cvy_inquiry *q, cvy_reason *where);

/* Whether each NaN that spread is near enough to a non-finite input to be in its tile. */
bool cvy_nans_stay_in_tiles(const cvy_evidence *e);

#endif
