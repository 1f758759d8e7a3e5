/* A graph's plan, bound to seeded data on its device and judged against the reference. */
#ifndef CVY_CHECK_GRAPH_TRIAL_H
#define CVY_CHECK_GRAPH_TRIAL_H

#include "graph/plan.h"

/* Each array of buffers has the inputs, the parameters and the outputs, in that order. */
typedef struct cvy_graph_trial {
    const convoy_graph *graph;
    const convoy_graph_plan *plan;
    cvy_view *shapes;
    int count;
    void **host, **device;
    size_t *bytes;
    convoy_graph_pack_args pack;
    convoy_graph_run_args run;
} cvy_graph_trial;

/* Fills and packs. `inputs` are those that the plan was made for. The parameters depend only on the
 * graph and the seed. After a failure too, the caller closes the trial. */
convoy_status cvy_graph_trial_open(const convoy_graph *graph, const convoy_view *inputs,
                                   const convoy_graph_plan *plan, uint64_t seed,
                                   cvy_graph_trial *trial, cvy_reason *why);
void cvy_graph_trial_close(cvy_graph_trial *trial);

/* Brings the outputs to the host, the second after a run. The digest is of their buffers. */
convoy_status cvy_graph_trial_fetch(const cvy_graph_trial *trial, uint64_t *digest,
                                    cvy_reason *why);
convoy_status cvy_graph_trial_run(const cvy_graph_trial *trial, uint64_t *digest, cvy_reason *why);

typedef struct cvy_graph_verdict {
    bool ok;
    double error_over_bound; /* of the worst element; infinite for a wrong NaN */
    cvy_reason finding;
} cvy_graph_verdict;

/* Holds the latest run's outputs against the reference. */
convoy_status cvy_graph_trial_judge(const cvy_graph_trial *trial, cvy_graph_verdict *verdict,
                                    cvy_reason *why);

#endif
