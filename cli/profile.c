/* convoy profile: a network's layers by their share of its time. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "bench/environment.h"
#include "cli/print.h"
#include "cli/timing.h"
#include "core/units.h"
#include "formats/file.h"
#include "formats/profile.h"

typedef struct {
    const cli_batch *batch;
    cvy_profile profile;
    json_t *measured; /* for each problem's text, its line of `convoy bench --json` and more */
    double largest_bytes;
    cvy_lookahead ahead;
    cli_unsteady unsteady;
} profiler;

static double number(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    return json_is_number(value) ? json_number_value(value) : NAN;
}

static void raise_roofs(profiler *p, const cvy_limit *limit)
{
    if (limit->flops > p->profile.flops) {
        p->profile.flops = limit->flops;
        memcpy(p->profile.unit, limit->unit, sizeof p->profile.unit);
    }
    if (limit->bytes >= p->largest_bytes) {
        p->largest_bytes = limit->bytes;
        p->profile.bytes_per_second = limit->bytes_per_second;
    }
}

static cli_exit measure(profiler *p, const convoy_problem *problem, const char *key)
{
    const cvy_query query = cli_query(p->batch, problem);
    cvy_bench_options how = cli_bench_options(p->batch->options);
    cvy_measurement m;
    cvy_reason why;
    how.anatomy = true;
    how.ahead = &p->ahead;
    const convoy_status status = cvy_measure(&query, &how, &m, &why);
    if (status != CONVOY_OK)
        return cli_fail_problem(problem, status, &why);
    json_t *line = cli_measurement_json(&m, how.verify);
    json_object_set_new(line, "vendor_layout_seconds",
                        cli_json_number(*m.vendor.solver ? m.vendor_layout_seconds : NAN));
    json_object_set_new(line, "operations", cli_json_number(m.limit.operations));
    json_object_set_new(line, "bytes", cli_json_number(m.limit.bytes));
    if (json_object_set_new(p->measured, key, line) != 0)
        return cli_fail(cvy_no_memory(&why, "a measurement"), &why);
    raise_roofs(p, &m.limit);
    cli_unsteady_add(&p->unsteady, m.disturbance);
    return cli_worse(cli_check_timing(problem, &m.ours), cli_check_timing(problem, &m.vendor));
}

static void add_to(double *total, double term)
{
    if (!isnan(term))
        *total = isnan(*total) ? term : *total + term;
}

static void add_row(cvy_profile *profile, const convoy_problem *problem, const json_t *line)
{
    const double count = (double)problem->count;
    const char *vendor = json_string_value(json_object_get(line, "vendor"));
    cvy_profile_row *row = &profile->rows[profile->count++], *total = &profile->total;
    *row = (cvy_profile_row){.problem = problem,
                             .seconds = count * number(line, "seconds"),
                             .vendor_seconds = count * number(line, "vendor_seconds"),
                             .vendor_layout_seconds = count * number(line, "vendor_layout_seconds"),
                             .limit_seconds = count * number(line, "limit_seconds"),
                             .users_seconds = problem->seconds > 0 ? count * problem->seconds : NAN,
                             .operations = count * number(line, "operations"),
                             .bytes = count * number(line, "bytes"),
                             .unsteady = json_is_false(json_object_get(line, "steady"))};
    snprintf(row->solver, sizeof row->solver, "%s",
             json_string_value(json_object_get(line, "solver")));
    snprintf(row->vendor, sizeof row->vendor, "%s", vendor ? vendor : "");
    add_to(&total->seconds, row->seconds);
    add_to(&total->vendor_seconds, row->vendor_seconds);
    add_to(&total->vendor_layout_seconds, row->vendor_layout_seconds);
    add_to(&total->limit_seconds, row->limit_seconds);
    add_to(&total->users_seconds, row->users_seconds);
    total->unsteady |= row->unsteady;
    profile->compared_seconds += vendor ? row->seconds : 0;
    profile->without_vendor += !vendor;
}

/* Rows with seconds= come first, by what could be won; then the rest, by share. */
static int compare_rows(const void *left, const void *right)
{
    const cvy_profile_row *a = left, *b = right;
    const double a_wins = fmax(cvy_could_win(a), -1), b_wins = fmax(cvy_could_win(b), -1);
    if (a_wins != b_wins)
        return a_wins > b_wins ? -1 : 1;
    if (a->seconds != b->seconds)
        return a->seconds > b->seconds ? -1 : 1;
    return (a->problem > b->problem) - (a->problem < b->problem);
}

static cvy_quantity seconds_cell(double seconds)
{
    return isnan(seconds) ? (cvy_quantity){"-"} : cvy_seconds_text(seconds);
}

static cli_cell ratio_cell(double ratio, const char *mark)
{
    return isfinite(ratio) ? cli_format("%.2fx%s", ratio, mark) : (cli_cell){"-"};
}

static cli_cell share_cell(double share)
{
    return isfinite(share) ? cli_format("%.1f%%", 100 * share) : (cli_cell){"-"};
}

static void print_row(const cli_column *columns, const cvy_profile *p, const cvy_profile_row *row)
{
    const bool is_total = row == &p->total;
    const bool has_users = !isnan(p->total.users_seconds);
    const char *mark = cli_mark(!row->unsteady);
    cli_table_row(
        columns,
        (const char *[]){
            is_total ? "total" : cli_label(row->problem).text,
            is_total ? "" : cli_format("%" PRId64, row->problem->count).text,
            share_cell(row->seconds / p->total.seconds).text,
            cli_format("%s%s", seconds_cell(row->seconds).text, mark).text,
            seconds_cell(row->vendor_seconds).text,
            ratio_cell(row->vendor_seconds / (is_total ? p->compared_seconds : row->seconds), mark)
                .text,
            share_cell(row->vendor_layout_seconds / row->vendor_seconds).text,
            ratio_cell(row->seconds / row->limit_seconds, "").text,
            has_users ? seconds_cell(row->users_seconds).text : row->solver,
            is_total ? "" : seconds_cell(cvy_could_win(row)).text, row->solver});
}

/* Layers named alike up to their first dot form a part, such as decoder.up1 and decoder.up2. */
static void print_parts(const cvy_profile *p)
{
    json_t *parts = json_object(), *value;
    const char *part;
    for (const cvy_profile_row *row = p->rows; row < p->rows + p->count; row++) {
        const char *name = row->problem->name;
        const cli_cell key = cli_format("%.*s", (int)strcspn(name, "."), name);
        const double before = json_number_value(json_object_get(parts, key.text));
        if (strchr(name, '.'))
            json_object_set_new(parts, key.text, json_real(before + row->seconds));
    }
    if (json_object_size(parts) > 1 && (int)json_object_size(parts) < p->count) {
        fputs("\nshare by part:", stdout);
        json_object_foreach(parts, part, value)
            printf("  %s %.1f%%", part, 100 * json_number_value(value) / p->total.seconds);
        putchar('\n');
    }
    json_decref(parts);
}

static void print_table(const profiler *p)
{
    const cvy_profile *profile = &p->profile;
    cli_column columns[] = {{"layer", -cli_label_width(&p->batch->list)},
                            {"count", 1},
                            {"share", 6},
                            {"convoy", 8},
                            {"vendor", 8},
                            {"speed-up", 1},
                            {"vendor's layout", 1},
                            {"over limit", 1},
                            {"yours", 8},
                            {"could win", 1},
                            {"solver", -1},
                            {NULL, 0}};
    if (isnan(profile->total.users_seconds)) {
        columns[8] = columns[10];
        columns[9] = columns[11];
    }
    cli_table_header(columns);
    for (int i = 0; i < profile->count; i++)
        print_row(columns, profile, &profile->rows[i]);
    print_row(columns, profile, &profile->total);
    print_parts(profile);
    if (profile->without_vendor > 0 && profile->without_vendor < profile->count)
        printf("\nthe vendor's total and the speed-up leave out %d layers that it did not run\n",
               profile->without_vendor);
}

static void print_json(const profiler *p)
{
    const cvy_profile *profile = &p->profile;
    for (const cvy_profile_row *row = profile->rows; row < profile->rows + profile->count; row++) {
        json_t *line = json_pack("{sI so so so}", "count", (json_int_t)row->problem->count, "share",
                                 cli_json_number(row->seconds / profile->total.seconds),
                                 "total_seconds", cli_json_number(row->seconds),
                                 "could_win_seconds", cli_json_number(cvy_could_win(row)));
        json_object_update(line,
                           json_object_get(p->measured, cvy_format(row->problem, false).text));
        cli_json_line(row->problem, line);
    }
}

static convoy_status write_page(const profiler *p, const char *path, cvy_reason *why)
{
    cvy_output page;
    cvy_environment environment;
    const char *facts[2 * CVY_MAX_FACTS + 1] = {0};
    cvy_environment_read(p->batch->context, &environment);
    for (ptrdiff_t i = 0; i < environment.count; i++) {
        facts[2 * i] = environment.facts[i].topic;
        facts[2 * i + 1] = environment.facts[i].value.text;
    }
    const convoy_status status = cvy_output_open(path, &page, why);
    if (status != CONVOY_OK)
        return status;
    cvy_write_profile_page(page.stream, &p->profile, facts);
    return cvy_output_commit(&page, why);
}

static cli_exit profile_layers(profiler *p)
{
    const char *page = p->batch->options->html;
    const cvy_problem_list *list = &p->batch->list;
    cli_exit status = CLI_FINE;
    cvy_reason why;
    for (int i = 0; i < list->count; i++) {
        const convoy_problem *problem = &list->problems[i];
        const cvy_problem_text key = cvy_format(problem, false);
        cli_progress(i, list->count, problem);
        if (!json_object_get(p->measured, key.text))
            status = cli_worse(status, measure(p, problem, key.text));
        if (json_object_get(p->measured, key.text))
            add_row(&p->profile, problem, json_object_get(p->measured, key.text));
    }
    if (p->profile.count == 0)
        return status;
    qsort(p->profile.rows, p->profile.count, sizeof *p->profile.rows, compare_rows);
    (p->batch->options->json ? print_json : print_table)(p);
    cli_unsteady_report(&p->unsteady, !p->batch->options->json);
    return page ? cli_worse(status, cli_fail(write_page(p, page, &why), &why)) : status;
}

static cli_exit profile_all(const cli_batch *batch)
{
    profiler p = {.batch = batch,
                  .measured = json_object(),
                  .ahead.end = batch->list.problems + batch->list.count};
    p.profile.rows = calloc(batch->list.count, sizeof *p.profile.rows);
    p.profile.total = (cvy_profile_row){
        .vendor_seconds = NAN, .vendor_layout_seconds = NAN, .users_seconds = NAN};
    cvy_reason why;
    convoy_status opened =
        p.measured && p.profile.rows ? CONVOY_OK : cvy_no_memory(&why, "a profile");
    if (opened == CONVOY_OK && batch->options->html)
        opened = cvy_output_probe(batch->options->html, &why);
    const cli_exit status = opened == CONVOY_OK ? profile_layers(&p) : cli_fail(opened, &why);
    cvy_lookahead_close(&p.ahead);
    json_decref(p.measured);
    free(p.profile.rows);
    return status;
}

static cli_exit run(const cli_options *options)
{
    return cli_with_batch(options, profile_all);
}

const cli_command cli_profile_command = {
    "profile",
    "FILES",
    "show where a network's time goes",
    "Times each layer beside the vendor's best, weighs it by count= and sorts by share. Lines "
    "with\n"
    "seconds= come first, by the time that Convoy would win. \"vendor's layout\" is the part of "
    "its\n"
    "time spent converting layout; \"over limit\" is our time over the hardware's limit.\n",
    CLI_PLAN_FLAGS CLI_PROBLEM_FLAGS "batch-invariant html no-vendor no-verify budget",
    run};
