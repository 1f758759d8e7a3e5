/* Ranks the solvers' candidates. It knows no algorithm. */
#ifndef CVY_DISPATCH_PLANNER_H
#define CVY_DISPATCH_PLANNER_H

#include "dispatch/enumerate.h"

/* A candidate as the planner weighed it, or a solver that offered none. */
typedef struct cvy_entry {
    char name[CONVOY_SOLVER_NAME_SIZE]; /* solver:variant */
    bool viable;
    cvy_reason declined;      /* unless viable */
    cvy_candidate candidate;  /* of a solver that offered none: only .solver, or NULL if absent */
    const cvy_device *device; /* NULL for a GPU that is only described */
    int workers;
    size_t workspace_bytes; /* all that the caller must give */
    double seconds;         /* with those workers, and with transfers under CONVOY_DEVICE_AUTO */
    bool tuned;             /* chosen by a tuning entry */
    cvy_reason untuned;     /* why the tuning entry for this problem was ignored, if there is one */
} cvy_entry;

/* Viable entries first, best first. An empty batch has one, named "empty". */
typedef struct cvy_survey {
    cvy_entry *entries;
    int count, viable;
} cvy_survey;

convoy_status cvy_survey_create(const cvy_query *query, cvy_survey *survey, cvy_reason *why);
void cvy_survey_destroy(cvy_survey *survey);

/* The best entry alone, without allocating. CONVOY_ERROR_DECLINED gives every solver's reason. */
convoy_status cvy_choose(const cvy_query *query, cvy_entry *best, cvy_reason *why);

#endif
