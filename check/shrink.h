/* Makes a failing problem small and plain. */
#ifndef CVY_CHECK_SHRINK_H
#define CVY_CHECK_SHRINK_H

#include "core/shape.h"

typedef bool (*cvy_still_fails)(void *argument, const convoy_problem *normal);

/* Drops keys and axes and lowers numbers, one at a time, for as long as the problem still fails. */
convoy_problem cvy_shrink(const convoy_problem *normal, cvy_still_fails fails, void *argument);

#endif
