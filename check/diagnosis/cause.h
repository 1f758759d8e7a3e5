/* The departures that a diagnosis can name. */
#ifndef CVY_CHECK_DIAGNOSIS_CAUSE_H
#define CVY_CHECK_DIAGNOSIS_CAUSE_H

#include <stdbool.h>

#include "convoy.h"

typedef enum cvy_cause {
    CVY_CAUSE_FLIPPED_KERNEL,
    CVY_CAUSE_TF32,
    CVY_CAUSE_F16,
    CVY_CAUSE_BF16,
    CVY_CAUSE_ACCUMULATOR,
    CVY_CAUSE_TRANSFORM,
    CVY_CAUSE_X_LAYOUT,
    CVY_CAUSE_W_LAYOUT,
    CVY_CAUSE_Y_LAYOUT,
    CVY_CAUSE_PADDING,
    CVY_CAUSE_DILATION,
    CVY_CAUSE_GROUPS,
    CVY_CAUSE_CHANNEL_ORDER,
    CVY_CAUSE_BIAS,
    CVY_CAUSE_SCALE,
    CVY_CAUSE_RESIDUAL,
    CVY_CAUSE_ACTIVATION,
    CVY_CAUSE_STATISTICS,
    CVY_CAUSE_DBIAS,
    CVY_CAUSE_SATURATION,
    CVY_CAUSE_ZERO_POINT,
    CVY_CAUSE_ROUNDING,
    CVY_CAUSE_NAN,
    CVY_CAUSE_UNWRITTEN,
    CVY_CAUSE_UNEXPLAINED,
    CVY_CAUSE_COUNT
} cvy_cause;

/* A set of causes. */
typedef unsigned cvy_causes;

#define CVY_CAUSE(name) (1u << CVY_CAUSE_##name)

static inline bool cvy_has_cause(cvy_causes causes, cvy_cause cause)
{
    return causes >> cause & 1;
}

const char *cvy_cause_name(cvy_cause cause);

/* What to change, as lines that each end with a newline. A line that names a problem key makes
 * sense alone, and the rest without it. */
const char *cvy_cause_advice(cvy_cause cause);

/* Whether the problem could take each key=value that a line of text names. */
bool cvy_keys_apply(const convoy_problem *normal, const char *line);

/* The names, joined by ", ". */
typedef struct cvy_causes_text {
    char text[256];
} cvy_causes_text;

cvy_causes_text cvy_name_causes(cvy_causes set);

#endif
