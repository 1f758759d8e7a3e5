/* Picks suspects from all of y, where the reference can afford only a sample. */
#ifndef CVY_CHECK_DIAGNOSIS_SCREEN_H
#define CVY_CHECK_DIAGNOSIS_SCREEN_H

#include "check/diagnosis/evidence.h"
#include "dispatch/context.h"

enum { CVY_MAX_SUSPECTS = 512 };

/* Adds to the evidence, from each stretch of y, the outputs that are furthest from the result of a
 * CPU solver. Where that would take too long, *screened is false and only NaNs and infinities are
 * suspects. The solver only proposes: the reference judges. */
convoy_status cvy_screen(const convoy_context *context, const convoy_problem *normal,
                         cvy_evidence *e, bool *screened, cvy_reason *why);

#endif
