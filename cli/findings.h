/* What `convoy explain` finds out about one plan, and its two forms. */
#ifndef CVY_CLI_FINDINGS_H
#define CVY_CLI_FINDINGS_H

#include <jansson.h>

#include "bench/advice.h"
#include "bench/anatomy.h"

typedef struct cli_findings {
    const convoy_plan *plan;
    cvy_description description;
    double fp32_flops; /* only where the problem has seconds= */
    /* Without --measure this has only the limit, and the name and kernels of cuDNN's favourite. */
    cvy_measurement measurement;
    bool measured, dissected;
    cvy_anatomy anatomy;
    cvy_advice advice;
} cli_findings;

void cli_print_findings(const cli_findings *findings);

/* Adds its keys to `object`. */
void cli_findings_json(const cli_findings *findings, json_t *object);

#endif
