/* Judges the results that sum up a tensor by channel: y's statistics, and dbias. */
#ifndef CVY_CHECK_SUMMARIES_H
#define CVY_CHECK_SUMMARIES_H

#include "check/judge.h"

/* Takes whichever of them is in r->given, and fails a verdict that is still ok if it is wrong. */
void cvy_judge_summaries(const cvy_reference *r, const cvy_tolerance *tolerance,
                         const cvy_pool *pool, cvy_verdict *verdict);

#endif
