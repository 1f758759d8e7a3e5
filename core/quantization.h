/* The rules for a problem's operand types, scales and zero points. */
#ifndef CVY_CORE_QUANTIZATION_H
#define CVY_CORE_QUANTIZATION_H

#include "core/error.h"

/* The last step of cvy_normalise(). Sets scales of 0 to 1, and clears types that are defaults. */
bool cvy_check_quantization(convoy_problem *p, cvy_reason *why);

#endif
