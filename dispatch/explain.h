/* Says why a plan is the one that it is. */
#ifndef CVY_DISPATCH_EXPLAIN_H
#define CVY_DISPATCH_EXPLAIN_H

#include <stdio.h>

#include "dispatch/plan.h"

/* The survey that the plan was chosen from. */
convoy_status cvy_plan_survey(const convoy_plan *plan, cvy_survey *survey, cvy_reason *why);

void cvy_plan_describe(const convoy_plan *plan, cvy_description *description);

/* The choice, and a table of the candidates. `plan` is NULL where every solver declined. */
void cvy_write_explanation(FILE *out, const convoy_plan *plan, const cvy_survey *survey);

/* The same for a plan, as text that the caller frees. */
convoy_status cvy_plan_explanation(const convoy_plan *plan, char **text, cvy_reason *why);

#endif
