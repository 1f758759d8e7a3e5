/* Holds a context's tuning entries against its hardware and its vendors. */
#ifndef CVY_DISPATCH_TUNED_H
#define CVY_DISPATCH_TUNED_H

#include "dispatch/planner.h"

/* The planner's choice: a tuning entry where one applies, else the lowest estimate. */
convoy_status cvy_choose_tuned(const cvy_query *query, cvy_entry *choice, cvy_reason *why);

/* Records a timed winner. `with_vendor` tells whether the vendor was among those timed. */
convoy_status cvy_tuned_record(convoy_context *context, const convoy_problem *normal,
                               convoy_device device, const char *solver, double seconds,
                               bool with_vendor, cvy_reason *why);

#endif
