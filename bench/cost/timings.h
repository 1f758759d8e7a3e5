/* Files of recorded timings. docs/cost-model.md has the format. */
#ifndef CVY_BENCH_COST_TIMINGS_H
#define CVY_BENCH_COST_TIMINGS_H

#include <stdio.h>

#include "dispatch/context.h"

#define CVY_PASS_WORD "pass "

enum { CVY_MOST_RECORDS = 48 }; /* of a layer */

/* Times in seconds, or 0 where there is none. */
typedef struct cvy_record {
    const cvy_solver *solver;
    char variant[CVY_VARIANT_SIZE];
    double warm;    /* straight after another run */
    double cold;    /* with the weights in memory */
    double packing; /* for one candidate of each weight format */
} cvy_record;

/* In a network the weights come from memory or from the last cache. This stands for both. */
static inline double cvy_record_seconds(const cvy_record *record)
{
    return record->cold > 0 ? (record->warm + record->cold) / 2 : record->warm;
}

/* A layer with its candidates, or an element-wise pass with one record that has no solver. */
typedef struct cvy_timed_layer {
    convoy_problem problem;
    int64_t pass_bytes; /* 0 for a layer */
    int first, count;   /* among the records */
} cvy_timed_layer;

typedef struct cvy_timings {
    convoy_context context; /* plans for the machine that was timed, and runs nothing */
    cvy_timed_layer *layers;
    cvy_record *records;
    int layer_count, record_count;
} cvy_timings;

/* Leaves out the records of solvers that are gone. */
convoy_status cvy_timings_read(const char *path, cvy_timings *timings, cvy_reason *why);
void cvy_timings_free(cvy_timings *timings);

/* Whether a line of such a file, or of a problem file, holds a problem. */
bool cvy_is_timed_problem(const char *line);

void cvy_write_machine(FILE *file, const convoy_context *context);
void cvy_write_layer(FILE *file, const convoy_problem *normal, const cvy_record *records,
                     int count);
void cvy_write_pass(FILE *file, int64_t bytes, double seconds);

#endif
