/* Looks for the departures that bring the reference closest to y. */
#ifndef CVY_CHECK_DIAGNOSIS_SEARCH_H
#define CVY_CHECK_DIAGNOSIS_SEARCH_H

#include "check/diagnosis/departure.h"
#include "check/diagnosis/evidence.h"

#define CVY_CLOSE_ENOUGH 0.04 /* of S2: what rounding to bf16 can leave */

enum { CVY_MAX_CHOSEN = 6 };

typedef struct cvy_choice {
    int count;
    cvy_departure departures[CVY_MAX_CHOSEN];
} cvy_choice;

/* Tries them at a few outputs, among them some that e->readings show to be wrong. What it gives
 * is a suspicion, to be confirmed on all the evidence. */
convoy_status cvy_search(const cvy_evidence *e, cvy_choice *choice, cvy_reason *why);

/* All of a choice but departure `skipped`, which may be -1. */
cvy_theory cvy_theory_of(const cvy_evidence *e, const cvy_choice *choice, int skipped);

void cvy_drop_departure(cvy_choice *choice, int index);

#endif
