/* bench, verify, explain, profile and import, for graphs. */
#include "cli/graph.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "bench/graph.h"
#include "cli/print.h"
#include "cli/timing.h"
#include "core/units.h"
#include "core/words.h"
#include "core/writer.h"
#include "formats/file.h"
#include "graph/text.h"

typedef struct {
    const cli_options *options;
    const char *path;
    convoy_graph *graph;
    convoy_view *inputs;
    convoy_graph_plan *plan;
    cvy_graph_trial trial;
    cli_exit exit; /* CLI_WRONG after a wrong result */
} subject;

/* A pipe cannot be read twice, so it counts as problems. */
static bool holds_graph(const char *path)
{
    static char start[CVY_MAX_LINE_BYTES];
    struct stat facts;
    FILE *file = stat(path, &facts) == 0 && S_ISREG(facts.st_mode) ? fopen(path, "re") : NULL;
    if (!file)
        return false;
    start[fread(start, 1, sizeof start - 1, file)] = '\0';
    fclose(file);
    return cvy_is_graph_text(start);
}

bool cli_names_graph(const cli_options *options)
{
    for (int i = 0; i < options->argument_count; i++)
        if (holds_graph(options->arguments[i]))
            return true;
    return false;
}

/* A path need not be UTF-8, as JSON must. */
static void print_json(const subject *s, json_t *fields)
{
    json_t *line = json_pack("{so?}", "graph", json_string(s->path));
    json_object_update_new(line, fields);
    cli_json_line(NULL, line);
}

static json_t *step_json(const convoy_graph_plan *plan, int step)
{
    const convoy_plan *layer = plan->layers.of_step[step].plan;
    json_t *nodes = json_array();
    for (int i = plan->first_covered[step]; i < plan->first_covered[step + 1]; i++)
        json_array_append_new(nodes, json_string(cvy_plan_label(plan, plan->covered[i]).text));
    return json_pack("{si ss ss? so so}", "step", step - 1, "solver", cvy_step_name(plan, step),
                     "problem", layer ? cvy_format(&layer->core.given, false).text : NULL, "nodes",
                     nodes, "estimated_seconds", cli_json_number(cvy_step_seconds(plan, step)));
}

static convoy_status explain(subject *s, cvy_reason *why)
{
    (void)why;
    if (!s->options->json) {
        printf("graph      %s\n", s->path);
        cvy_write_graph_explanation(stdout, s->plan);
    }
    for (int step = 1; s->options->json && step < s->plan->program.step_count; step++)
        print_json(s, step_json(s->plan, step));
    return CONVOY_OK;
}

static convoy_status import(subject *s, cvy_reason *why)
{
    const convoy_graph_plan *plan = s->plan;
    if (s->options->json)
        return explain(s, why);
    for (int step = 1; step < plan->program.step_count; step++) {
        const convoy_value node = plan->program.steps[step].node;
        if (plan->layers.of_step[step].plan)
            printf("name=%s %s\n", cvy_plan_label(plan, node).text,
                   cvy_format(&plan->layers.of_step[step].plan->core.given, false).text);
    }
    return CONVOY_OK;
}

/* Opens the trial, and unless told not to, runs it twice and judges it. */
static convoy_status open_and_judge(subject *s, cvy_graph_verdict *verdict, cvy_reason *why)
{
    uint64_t digest = 0, again = 0;
    *verdict = (cvy_graph_verdict){.ok = true};
    convoy_status status = cvy_graph_trial_open(s->graph, s->inputs, s->plan,
                                                (uint64_t)s->options->seed, &s->trial, why);
    if (status != CONVOY_OK || s->options->no_verify)
        return status;
    if ((status = cvy_graph_trial_run(&s->trial, &digest, why)) == CONVOY_OK &&
        (status = cvy_graph_trial_run(&s->trial, &again, why)) == CONVOY_OK)
        status = cvy_graph_trial_judge(&s->trial, verdict, why);
    if (verdict->ok && digest != again)
        verdict->ok = cvy_decline(&verdict->finding, "two runs gave different bits");
    if (status == CONVOY_OK && !verdict->ok) {
        cli_note("%s is WRONG: %s", s->path, verdict->finding.text);
        s->exit = CLI_WRONG;
    }
    return status;
}

static convoy_status verify(subject *s, cvy_reason *why)
{
    cvy_graph_verdict verdict;
    const convoy_status status = open_and_judge(s, &verdict, why);
    if (status == CONVOY_OK && s->options->json)
        print_json(s, json_pack("{sb so}", "ok", verdict.ok, "error_over_bound",
                                cli_json_number(verdict.error_over_bound)));
    else if (status == CONVOY_OK)
        printf("%s: %s; the worst error is %.3g of the bound\n", s->path,
               verdict.ok ? "ok" : "WRONG", verdict.error_over_bound);
    return status;
}

static convoy_status bench(subject *s, cvy_reason *why)
{
    cvy_graph_verdict verdict;
    cvy_graph_timing t;
    convoy_status status = open_and_judge(s, &verdict, why);
    if (status != CONVOY_OK ||
        (status = cvy_time_graph(&s->trial, s->inputs, s->options->budget, &t, why)) != CONVOY_OK)
        return status;
    const convoy_graph_plan *plan = s->plan;
    const bool steady = cvy_is_steady(t.disturbance);
    if (s->options->json)
        print_json(s, json_pack("{sf sf sf sf sI sI sb sb}", "seconds", t.run_seconds,
                                "pack_seconds", t.pack_seconds, "plan_seconds", t.plan_seconds,
                                "estimated_seconds", cvy_graph_seconds(plan), "packed_bytes",
                                (json_int_t)plan->packed_bytes, "workspace_bytes",
                                (json_int_t)plan->workspace_bytes, "verified",
                                verdict.ok && !s->options->no_verify, "steady", steady));
    else
        printf(
            "%s: runs in %s%s, packs in %s, plans a new size in %s; %s packed, %s of workspace\n",
            s->path, cvy_seconds_text(t.run_seconds).text, cli_mark(steady),
            cvy_seconds_text(t.pack_seconds).text, cvy_seconds_text(t.plan_seconds).text,
            cvy_bytes_text((double)plan->packed_bytes).text,
            cvy_bytes_text((double)plan->workspace_bytes).text);
    cli_unsteady unsteady = {0};
    cli_unsteady_add(&unsteady, t.disturbance);
    cli_unsteady_report(&unsteady, false);
    return CONVOY_OK;
}

static int by_falling_time(const void *left, const void *right, void *argument)
{
    const double *seconds = argument, a = seconds[*(const int *)left],
                 b = seconds[*(const int *)right];
    return (a < b) - (a > b);
}

static void print_steps(const subject *s, const double *seconds, int *order)
{
    const convoy_graph_plan *plan = s->plan;
    const int count = plan->program.step_count - 1;
    double total = 0;
    for (int i = 0; i < count; i++)
        total += seconds[order[i] = i + 1];
    qsort_r(order, (size_t)count, sizeof *order, by_falling_time, (void *)seconds);
    if (!s->options->json)
        printf("%s: %s in %d steps\nstep  share       time  GFLOP/s  %-18s %-36s nodes\n", s->path,
               cvy_seconds_text(total).text, count, "result", "solver");
    for (const int *step = order; step < order + count; step++) {
        const convoy_plan *layer = plan->layers.of_step[*step].plan;
        const cvy_view *y =
            &plan->program.tensors[plan->program.steps[*step].slots[CVY_SLOT_Y]].view;
        if (s->options->json) {
            json_t *fields = step_json(plan, *step);
            json_object_set_new(fields, "seconds", cli_json_number(seconds[*step]));
            print_json(s, fields);
            continue;
        }
        printf("%4d %5.1f%% %10s %8s  %-18s %-36s ", *step - 1, 100 * seconds[*step] / total,
               cvy_seconds_text(seconds[*step]).text,
               layer
                   ? cli_format("%.1f", cvy_operations(&layer->core.problem) / seconds[*step] / 1e9)
                         .text
                   : "-",
               cvy_join(y->size, y->dims).text, cvy_step_name(plan, *step));
        cvy_write_covered(stdout, plan, *step);
        putchar('\n');
    }
}

static convoy_status profile(subject *s, cvy_reason *why)
{
    cvy_graph_verdict verdict;
    double *seconds = calloc((size_t)s->plan->program.step_count, sizeof *seconds);
    int *order = calloc((size_t)s->plan->program.step_count, sizeof *order);
    convoy_status status =
        seconds && order ? open_and_judge(s, &verdict, why) : cvy_no_memory(why, "the timings");
    cvy_waits waits;
    cvy_waits_read(&waits);
    if (status == CONVOY_OK)
        status = cvy_time_steps(&s->trial, s->options->budget, seconds, why);
    if (status == CONVOY_OK) {
        cli_unsteady unsteady = {0};
        cli_unsteady_add(&unsteady, (cvy_disturbance){.waiting = cvy_waiting_since(&waits)});
        print_steps(s, seconds, order);
        cli_unsteady_report(&unsteady, false);
    }
    free(seconds);
    free(order);
    return status;
}

/* False where integers rule that type out. */
static bool change_type(convoy_graph *graph, convoy_dtype dtype)
{
    for (cvy_node *node = graph->nodes + 1; node <= graph->nodes + graph->count; node++) {
        if (cvy_is_integer(node->given.dtype) && dtype != CONVOY_F32)
            return false;
        if (node->given.kind == CONVOY_NODE_PARAMETER && node->given.dtype == graph->dtype)
            node->given.dtype = dtype;
    }
    graph->dtype = dtype;
    return true;
}

/* --set takes x= for the first input, and layout=, dtype= and math= for all. */
static convoy_status apply_overrides(subject *s, cvy_reason *why)
{
    const char *text = s->options->set ? s->options->set : "";
    cvy_slice values[CVY_KEY_COUNT] = {{0}};
    convoy_problem keys;
    if (cvy_parse_partial(text, NULL, &keys, why) != CONVOY_OK ||
        !cvy_split_words(cvy_keys, CVY_KEY_COUNT, text, values, why))
        return CONVOY_ERROR_INVALID;
    for (int k = 0; k < CVY_KEY_COUNT; k++) {
        const char *name = cvy_keys[k].name;
        if (values[k].start &&
            (!cvy_is_one_of(name, strlen(name), "x layout dtype math") || keys.dtype > CONVOY_BF16))
            return cvy_invalid(
                why, "for a graph, --set takes x, layout, math and a floating-point dtype");
        if (values[k].start && strcmp(name, "math") == 0)
            s->graph->math = keys.math;
        if (values[k].start && strcmp(name, "dtype") == 0 && !change_type(s->graph, keys.dtype))
            return cvy_invalid(why, "the graph has integers, so its dtype must stay f32");
    }
    if (!(s->inputs = calloc((size_t)s->graph->input_count, sizeof *s->inputs)))
        return cvy_no_memory(why, "the inputs");
    for (const cvy_node *node = s->graph->nodes + 1; node <= s->graph->nodes + s->graph->count;
         node++) {
        if (node->given.kind != CONVOY_NODE_INPUT)
            continue;
        const bool replaced = node->index == 0 && keys.rank > 0;
        convoy_view *view = &s->inputs[node->index];
        *view = (convoy_view){replaced ? keys.rank + 2 : node->shape.dims, .layout = keys.layout};
        memcpy(view->shape, replaced ? keys.x : node->shape.size, sizeof view->shape);
    }
    return CONVOY_OK;
}

typedef convoy_status (*action)(subject *s, cvy_reason *why);

static cli_exit run_on_graph(action act, const convoy_context *context, subject *s)
{
    cvy_reason why;
    char *text;
    convoy_status status = cvy_read_text(s->path, CVY_MAX_GRAPH_BYTES, &text, &why);
    if (status != CONVOY_OK)
        return cli_fail(status, &why);
    if ((status = cvy_graph_parse(text, &s->graph, &why)) == CONVOY_OK &&
        (status = apply_overrides(s, &why)) == CONVOY_OK &&
        (status = cvy_graph_plan_create(context, s->graph,
                                        &(convoy_graph_plan_options){.inputs = s->inputs}, &s->plan,
                                        &why)) == CONVOY_OK)
        status = act(s, &why);
    if (status != CONVOY_OK)
        cvy_locate(&why, "%s", s->path);
    cvy_graph_trial_close(&s->trial);
    convoy_graph_plan_destroy(s->plan);
    convoy_graph_destroy(s->graph);
    free(s->inputs);
    free(text);
    return cli_worse(cli_fail(status, &why), s->exit);
}

static bool has_layer_flags(const cli_options *o)
{
    return o->plan.solver || o->plan.allow_vendors || o->plan.workspace_cap ||
           o->plan.batch_invariant || o->only || o->op || o->html || o->junit || o->all ||
           o->measure || o->random;
}

cli_exit cli_run_on_graphs(const cli_command *command, const cli_options *options)
{
    static const struct {
        const char *name;
        action act;
    } actions[] = {{"bench", bench},
                   {"verify", verify},
                   {"explain", explain},
                   {"profile", profile},
                   {"import", import}};
    action act = NULL;
    for (int i = 0; i < CVY_COUNT(actions); i++)
        act = strcmp(actions[i].name, command->name) == 0 ? actions[i].act : act;
    if (!act || has_layer_flags(options))
        return cli_bad_usage("%s is for single layers: convoy import lists a graph's as problems",
                             act ? "one of these flags" : command->name);
    convoy_context *context = NULL;
    cli_exit status = cli_open_context(options, &context);
    for (int i = 0; context && i < options->argument_count; i++)
        status = cli_worse(
            status, run_on_graph(act, context, &(subject){options, .path = options->arguments[i]}));
    convoy_context_destroy(context);
    return status;
}
