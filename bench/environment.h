/* The machine and the software that a figure or a bug belongs to. */
#ifndef CVY_BENCH_ENVIRONMENT_H
#define CVY_BENCH_ENVIRONMENT_H

#include "dispatch/context.h"

enum { CVY_MAX_FACTS = 48 };

typedef struct cvy_environment {
    int count;
    struct cvy_fact {
        char topic[32];
        cvy_reason value;
    } facts[CVY_MAX_FACTS];
} cvy_environment;

/* Loads every module, to give its version or the reason for its absence. */
void cvy_environment_read(const convoy_context *context, cvy_environment *environment);

#endif
