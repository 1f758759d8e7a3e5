/* Graphs and their plans from text, for tests. Each call fails the test if it fails. */
#ifndef CVY_TESTS_GRAPH_FIXTURE_H
#define CVY_TESTS_GRAPH_FIXTURE_H

#include "check/graph/trial.h"
#include "core/writer.h"
#include "graph/text.h"
#include "tests/fixture.h"

static inline convoy_graph *graph_of(const char *text)
{
    convoy_graph *graph = NULL;
    assert_succeeds(convoy_graph_parse(text, &graph));
    return graph;
}

/* The caller frees it. */
static inline char *text_of(const convoy_graph *graph)
{
    char *text = NULL;
    cvy_reason why;
    assert_ok(cvy_graph_format(graph, &text, &why), &why);
    return text;
}

static inline convoy_graph_plan *graph_plan_with(convoy_context *context, const convoy_graph *graph,
                                                 convoy_graph_plan_options options)
{
    convoy_graph_plan *plan = NULL;
    options.size = sizeof options;
    if (convoy_graph_plan_create(context, graph, &options, &plan) != CONVOY_OK)
        fail_msg("%s\n%s", convoy_last_error(), text_of(graph));
    return plan;
}

static inline cvy_graph_trial open_graph(const convoy_graph *graph, const convoy_view *inputs,
                                         const convoy_graph_plan *plan)
{
    cvy_graph_trial trial;
    cvy_reason why;
    assert_ok(cvy_graph_trial_open(graph, inputs, plan, 1, &trial, &why), &why);
    return trial;
}

static inline void judge_outputs(const cvy_graph_trial *trial)
{
    cvy_graph_verdict verdict = {0};
    cvy_reason why;
    assert_ok(cvy_graph_trial_judge(trial, &verdict, &why), &why);
    if (!verdict.ok) {
        fputs(text_of(trial->graph), stderr);
        cvy_write_graph_explanation(stderr, trial->plan);
        fail_msg("%s", verdict.finding.text);
    }
}

/* Runs it, holds the outputs against the reference, and gives a digest of their bits. */
static inline uint64_t judge_graph(const cvy_graph_trial *trial)
{
    cvy_reason why;
    uint64_t digest = 0;
    assert_ok(cvy_graph_trial_run(trial, &digest, &why), &why);
    judge_outputs(trial);
    return digest;
}

#endif
