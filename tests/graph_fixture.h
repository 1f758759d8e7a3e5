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

/* The default plan has so many layers and other steps, and its outputs are right. */
static inline void assert_right_in_steps(convoy_context *context, const convoy_graph *graph,
                                         int layers, int others)
{
    convoy_graph_plan *plan = graph_plan_with(context, graph, (convoy_graph_plan_options){0});
    convoy_graph_details details = {.size = sizeof details};
    assert_succeeds(convoy_graph_plan_info(plan, &details));
    if (details.layers != layers || details.other_steps != others) {
        cvy_write_graph_explanation(stderr, plan);
        fail_msg("%s\nhas %d layers and %d other steps", text_of(graph), details.layers,
                 details.other_steps);
    }
    cvy_graph_trial trial = open_graph(graph, NULL, plan);
    judge_graph(&trial);
    cvy_graph_trial_close(&trial);
    convoy_graph_plan_destroy(plan);
}

#endif
