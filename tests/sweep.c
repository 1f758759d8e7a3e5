/* The loop over variants that the tests of all solvers share. */
#include "tests/sweep.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>

#include "check/random.h"
#include "core/arith.h"
#include "dispatch/solvers.h"
#include "gpu/catalogue.h"
#include "tests/fixture.h"

int64_t sweep_setting(const char *name, int64_t usual)
{
    const char *text = getenv(name);
    return text ? strtoll(text, NULL, 10) : usual;
}

convoy_problem sweep_draw(uint64_t seed, int64_t index)
{
    static const char *const names[] = {"plain", "fused", "dx", "dw", "quantized"};
    const char *wanted = getenv("CONVOY_TEST_DRAW");
    cvy_draw draw = CVY_DRAW_PLAIN;
    while (draw < CVY_DRAW_ANY && (!wanted || strcmp(wanted, names[draw]) != 0))
        draw++;
    return cvy_draw_problem(draw, seed, index, 0);
}

const sweep_target sweep_targets[] = {{"generic", CONVOY_DEVICE_CPU, CONVOY_ISA_GENERIC},
                                      {"avx2", CONVOY_DEVICE_CPU, CONVOY_ISA_AVX2},
                                      {"avx512", CONVOY_DEVICE_CPU, CONVOY_ISA_AVX512},
                                      {"cuda", CONVOY_DEVICE_CUDA, CONVOY_ISA_BEST},
                                      {0}};

convoy_context *sweep_open(const sweep_target *target)
{
    const convoy_isa isa = target->isa;
    const convoy_context_options options = {sizeof options, target->device, .threads = 1,
                                            .isa = isa};
    convoy_context *context = NULL;
    cvy_reason why;
    const convoy_status status = cvy_context_create(&options, &context, &why);
    const char *card = getenv("CONVOY_TEST_GPU");
    if (status == CONVOY_OK && card && target->device == CONVOY_DEVICE_CUDA)
        assert_ok(cvy_gpu_named(card, &context->machine.gpu, &why), &why);
    if (status == CONVOY_OK && context->cpu.isa >= isa)
        return context;
    if (status == CONVOY_OK)
        cvy_explain(&why, "this processor lacks %s", cvy_isa_name(isa));
    else if (status != CONVOY_ERROR_DEVICE)
        fail_msg("%s", why.text);
    convoy_context_destroy(context);
    print_message("skipped: %s\n", why.text);
    skip();
    __builtin_unreachable();
}

bool sweep_judge(sweep *s, cvy_trial *trial, cvy_binding *binding, cvy_reason *why)
{
    (void)s;
    cvy_verdict verdict;
    if (cvy_trial_judge(trial, binding, &verdict, why) != CONVOY_OK)
        return false;
    return verdict.ok || cvy_decline(why, "%s", verdict.finding.text);
}

static void report(sweep *s, const convoy_problem *p, const char *solver, const cvy_reason *why)
{
    s->faults++;
    if (s->quiet)
        return;
    print_error("%s (%s, %s data, seed %" PRIu64 ", place %d)\n    %s\n    %s\n", solver,
                cvy_isa_name(s->context->cpu.isa), cvy_data_name(s->data.kind), s->data.seed,
                (int)s->place, cvy_format(p, true).text, why->text);
}

static int place_of(const sweep *s, const cvy_solver *solver)
{
    int i = 0;
    while (i < SWEEP_MOST_SOLVERS - 1 && s->reached[i] && s->reached[i] != solver)
        i++;
    return i;
}

bool sweep_reached(const sweep *s, const cvy_solver *solver)
{
    return s->reached[place_of(s, solver)] == solver;
}

static sweep_kind *kind_of(sweep *s, const cvy_entry *entry)
{
    char name[CONVOY_SOLVER_NAME_SIZE] = "", *end = name;
    for (const char *c = entry->name; *c; c++)
        if (!isdigit((unsigned char)*c))
            *end++ = *c;
        else if (!isdigit((unsigned char)c[1]))
            *end++ = '#';
    sweep_kind *kind = s->offered;
    while (kind < s->offered + SWEEP_MOST_KINDS - 1 && *kind->name && strcmp(kind->name, name) != 0)
        kind++;
    memcpy(kind->name, name, sizeof name);
    return kind;
}

static void check_entry(sweep *s, const cvy_query *query, const cvy_entry *entry, cvy_trial *trial,
                        fence *f)
{
    cvy_reason why;
    convoy_plan *plan = NULL;
    cvy_binding binding = {0};
    if (getenv("CONVOY_TEST_VERBOSE"))
        print_error("%s %s\n", entry->name, cvy_format(query->problem, true).text);
    const convoy_status status = cvy_plan_from_entry(query, entry, &plan, &why);
    if (status == CONVOY_ERROR_DECLINED) {
        kind_of(s, entry)->declined++;
        return;
    }
    bool fine = status == CONVOY_OK && cvy_trial_bind(trial, plan, &binding, &why) == CONVOY_OK &&
                (s->check ? s->check : sweep_judge)(s, trial, &binding, &why);
    cvy_trial_unbind(&binding);
    convoy_plan_destroy(plan);
    fine = fine && (!f->breaches || cvy_decline(&why, "wrote around its workspace or weights"));
    f->breaches = 0;
    s->checked++;
    kind_of(s, entry)->checked++;
    s->reached[place_of(s, entry->candidate.solver)] = entry->candidate.solver;
    if (!fine)
        report(s, query->problem, entry->name, &why);
}

/* Under a limit on variants, takes each solver's at random. */
static bool is_drawn(const sweep *s, const cvy_survey *survey, int i)
{
    const int64_t most = sweep_setting("CONVOY_TEST_VARIANTS", s->most_variants);
    const uint64_t seed = s->data.seed;
    int64_t place = 0;
    for (int j = 0; j < survey->viable; j++)
        place += survey->entries[j].candidate.solver == survey->entries[i].candidate.solver &&
                 cvy_random_stream(seed, j).state < cvy_random_stream(seed, i).state;
    return most == 0 || place < most;
}

static void check_entries(sweep *s, const cvy_query *query, const cvy_survey *survey)
{
    cvy_reason why;
    fence f;
    cvy_trial *trial;
    cvy_trial_options options = s->data;
    fence_open(&f, survey->entries[0].device, s->place);
    options.heap = &f.heap;
    options.pool = &s->context->cpu.pool;
    assert_ok(cvy_trial_create_with(query->problem, f.device, &options, &trial, &why), &why);
    for (int i = 0; i < survey->viable; i++)
        if (is_drawn(s, survey, i))
            check_entry(s, query, &survey->entries[i], trial, &f);
        else
            kind_of(s, &survey->entries[i]);
    cvy_trial_destroy(trial);
    if (f.breaches)
        report(s, query->problem, "some solver", &(cvy_reason){"wrote around a tensor"});
}

static bool some_solver_is_capable(const convoy_context *context, const convoy_problem *normal)
{
    const cvy_solver *solver;
    cvy_problem p;
    cvy_reason unused;
    cvy_lower(normal, &p);
    for (int i = 0; (solver = cvy_solver_at(i)); i++)
        if (solver->device == context->wanted && !solver->named_only &&
            cvy_is_capable(&solver->capabilities, &p, &unused))
            return true;
    return false;
}

bool sweep_gives_digest(cvy_trial *trial, cvy_binding *binding, uint64_t digest, cvy_reason *why)
{
    return cvy_trial_run(trial, binding, why) == CONVOY_OK &&
           (cvy_trial_digest(trial) == digest || cvy_decline(why, "the bits differ"));
}

bool sweep_same_bits_on(const cvy_pool *pool, cvy_trial *trial, const convoy_plan *single,
                        uint64_t digest, cvy_reason *why)
{
    convoy_context context = *single->context;
    context.cpu.pool = *pool;
    context.machine.cpu.threads = pool->threads;
    cvy_entry entry = single->entry;
    entry.device = &context.cpu;
    entry.workers = pool->threads;
    const cvy_query query = {&context, &single->core.given, single->options, CVY_EVERY};
    convoy_plan *plan = NULL;
    cvy_binding binding = {0};
    const bool same = cvy_plan_from_entry(&query, &entry, &plan, why) == CONVOY_OK &&
                      cvy_trial_bind(trial, plan, &binding, why) == CONVOY_OK &&
                      sweep_gives_digest(trial, &binding, digest, why);
    cvy_trial_unbind(&binding);
    convoy_plan_destroy(plan);
    if (!same)
        cvy_locate(why, "on %d threads", pool->threads);
    return same;
}

void sweep_problem(sweep *s, const convoy_problem *normal)
{
    const cvy_query query = {s->context,
                             normal,
                             {.solver = s->solver ? s->solver : getenv("CONVOY_TEST_SOLVER")},
                             CVY_EVERY};
    cvy_reason why;
    cvy_survey survey;
    cvy_entry unused;
    assert_ok(cvy_survey_create(&query, &survey, &why), &why);
    if (survey.viable > 0)
        check_entries(s, &query, &survey);
    else if (!query.options.solver && some_solver_is_capable(s->context, normal) &&
             cvy_choose(&query, &unused, &why) != CONVOY_OK)
        report(s, normal, "no solver", &why);
    cvy_survey_destroy(&survey);
}

void sweep_conclude(const sweep *s)
{
    print_message("%" PRId64 " results checked\n", s->checked);
    for (const sweep_kind *k = s->offered; k < s->offered + SWEEP_MOST_KINDS && *k->name; k++)
        if (k->declined > 0)
            print_message("declined in prepare %" PRId64 " times of %" PRId64 ": %s\n", k->declined,
                          k->declined + k->checked, k->name);
        else if (k->checked == 0)
            print_message("offered but never reached: %s\n", k->name);
    assert_int_equal(s->faults, 0);
    assert_true(s->checked > 0);
}

convoy_context *sweep_open_cpu(convoy_isa isa)
{
    return sweep_open(&(sweep_target){.isa = isa});
}

convoy_context *sweep_open_gpu(void)
{
    return sweep_open(&(sweep_target){"cuda", CONVOY_DEVICE_CUDA, CONVOY_ISA_BEST});
}

void sweep_gpu_layers(const char *const *layers, int count, int modes_each, int most_variants)
{
    static const char *const modes[] = {"math=fp32",
                                        "math=tf32 layout=nhwc",
                                        "dtype=bf16",
                                        "layout=nhwc",
                                        "math=tf32",
                                        "dtype=f16 layout=nhwc",
                                        "dtype=f16 y_layout=nhwc"};
    convoy_context *context = sweep_open_gpu();
    sweep s = {.context = context,
               .data = {.kind = CVY_DATA_NORMAL, .budget = 200000},
               .most_variants = most_variants};
    for (int i = 0; i < modes_each * count; i++) {
        const convoy_problem p = problem_with(layers[i / modes_each], modes[i % CVY_COUNT(modes)]);
        s.data.seed = (uint64_t)i;
        s.place = i % 4 == 3 ? FENCE_ASKEW : FENCE_AT_END;
        sweep_problem(&s, &p);
    }
    convoy_context_destroy(context);
    sweep_conclude(&s);
}
