/* record cpu|cuda [SECONDS] <problems >timings
 *
 * Times the contenders for each problem, on one thread, for at most so many seconds in all. It
 * checks no result. A line "pass BYTES" times an element-wise pass. A file of timings serves as a
 * list of its problems. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "bench/cost/stage.h"
#include "bench/cost/timings.h"
#include "core/arith.h"
#include "core/tensor_ops.h"
#include "core/text.h"
#include "cpu/device.h"
#include "dispatch/plan.h"

static const struct habits {
    double least_sample, budget; /* seconds: of a sample, and of a layer's later rounds */
    int most_repeats, most_of_a_solver;
    double margin, cheap; /* times the best estimate; but seconds that are always affordable */
    double far_behind;
} habits[] = {
    [CONVOY_DEVICE_CPU] = {20e-6, 0.06, 16, 16, 1.6, 1e-3, 1.6},
    [CONVOY_DEVICE_CUDA] = {120e-6, 0.01, 24, 8, 1.6, 4e-6, 1.25},
};

/* After each round, those that are slower than the best by this factor drop out, unless they are
 * so short that one disturbance could explain it. */
static const double cut_after[] = {1.8, 1.5, 1.3, 1.25, 1.2, 1.15, 1.15, 1.1, 1.1, 1.1};
#define DISTURBANCE_SECONDS 200e-6
enum { LEAST_ROUNDS = 3 };

typedef struct contestant {
    convoy_plan *plan;
    convoy_run_args args;
    const void *w;
    void *recording;
    cvy_record record;
} contestant;

typedef struct contest {
    const cvy_device *device;
    cvy_stage *stage;
    int count, repeats;
    bool cold; /* the weights weigh enough to time them from memory too */
    contestant all[CVY_MOST_RECORDS];
} contest;

static convoy_status run(void *argument, void *stream, cvy_reason *why)
{
    contestant *c = argument;
    c->args.stream = stream;
    return cvy_run(c->plan, &c->args, why);
}

static convoy_status pack(void *argument, void *stream, cvy_reason *why)
{
    const contestant *c = argument;
    return cvy_pack(c->plan, c->w, (void *)c->args.packed, stream, why);
}

static double thread_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* Lowers *best to the time of one call. On a CPU, time that went to other threads is left out. */
static convoy_status sample(const cvy_device *d, void *recording, int repeats, double *best,
                            cvy_reason *why)
{
    double seconds = INFINITY;
    const double start = thread_seconds();
    const convoy_status status = d->ops->replay(d, recording, &seconds, why);
    if (d->kind == CONVOY_DEVICE_CPU)
        seconds = fmin(seconds, thread_seconds() - start);
    *best = *best > 0 ? fmin(*best, seconds / repeats) : seconds / repeats;
    return status;
}

static convoy_status time_work(const cvy_device *d, cvy_work work, void *argument, int repeats,
                               int samples, double *best, cvy_reason *why)
{
    void *recording = NULL;
    convoy_status status = d->ops->capture(d, work, argument, repeats, &recording, why);
    for (int i = 0; i < samples && status == CONVOY_OK; i++)
        status = sample(d, recording, repeats, best, why);
    if (recording)
        d->ops->discard(d, recording);
    return status;
}

static void admit(contest *c, const cvy_query *query, const cvy_survey *survey)
{
    const struct habits *h = &habits[c->device->kind];
    const double best = survey->entries[0].seconds;
    for (int i = 0; i < survey->viable && c->count < CVY_MOST_RECORDS; i++) {
        const cvy_entry *entry = &survey->entries[i];
        int siblings = 0;
        for (int j = 0; j < i; j++)
            siblings += survey->entries[j].candidate.solver == entry->candidate.solver;
        /* A solver's own best gets a wider margin, in case the whole solver is mispriced. */
        const double most = fmax(h->margin * best, fmin(best + h->cheap, 5 * best));
        if (siblings >= h->most_of_a_solver || entry->seconds > most * (siblings == 0 ? 2 : 1))
            continue;
        contestant *next = &c->all[c->count];
        *next = (contestant){0};
        if (cvy_plan_from_entry(query, entry, &next->plan, &(cvy_reason){""}) != CONVOY_OK)
            continue;
        next->record.solver = entry->candidate.solver;
        memcpy(next->record.variant, entry->candidate.variant, CVY_VARIANT_SIZE);
        c->count++;
    }
    c->repeats = (int)fmin(ceil(h->least_sample / best), h->most_repeats);
    double fetching = 0;
    for (int i = 0; i < c->count; i++)
        fetching = fmax(fetching, (double)c->all[i].plan->core.candidate.packed_bytes /
                                      query->context->machine.cpu.memory_bytes_per_second);
    c->cold = c->device->kind == CONVOY_DEVICE_CPU && fetching > 0.04 * best;
}

/* Candidates of one format share their packed weights. */
static const contestant *first_of_format(const contest *c, const contestant *one)
{
    const contestant *first = c->all;
    while (first->plan->core.candidate.weight_format != one->plan->core.candidate.weight_format)
        first++;
    return first;
}

static size_t packed_room(const contestant *one)
{
    return cvy_workspace_round(one->plan->core.candidate.packed_bytes);
}

static convoy_status bind(contest *c, const convoy_problem *p, cvy_reason *why)
{
    size_t packed = 0, workspace = 0;
    for (const contestant *one = c->all; one < c->all + c->count; one++) {
        packed += first_of_format(c, one) == one ? packed_room(one) : 0;
        if (one->plan->entry.workspace_bytes > workspace)
            workspace = one->plan->entry.workspace_bytes;
    }
    convoy_run_args args;
    const void *w;
    convoy_status status = cvy_stage_layer(c->stage, p, packed, workspace, &args, &w, why);
    const char *next = args.packed;
    for (contestant *one = c->all; one < c->all + c->count && status == CONVOY_OK; one++) {
        const contestant *first = first_of_format(c, one);
        one->args = args;
        one->w = w;
        one->args.packed = first != one ? first->args.packed : packed_room(one) ? next : NULL;
        if (one->plan->entry.workspace_bytes == 0)
            one->args.workspace = NULL;
        if (first == one && packed_room(one) > 0) {
            next += packed_room(one);
            status = time_work(c->device, pack, one, c->device->kind == CONVOY_DEVICE_CPU ? 1 : 4,
                               packed_room(one) < 1 << 20 ? 2 : 1, &one->record.packing, why);
        }
        if (status == CONVOY_OK)
            status = c->device->ops->capture(c->device, run, one, c->repeats, &one->recording, why);
    }
    return status;
}

static convoy_status take_turn(const contest *c, contestant *one, cvy_reason *why)
{
    convoy_status status = CONVOY_OK;
    if (c->cold) {
        cvy_evict(one->args.packed, packed_room(one));
        status = time_work(c->device, run, one, 1, 1, &one->record.cold, why);
    }
    return status == CONVOY_OK
               ? sample(c->device, one->recording, c->repeats, &one->record.warm, why)
               : status;
}

static convoy_status race(contest *c, cvy_reason *why)
{
    const double end = cvy_now() + habits[c->device->kind].budget;
    const double slack = c->device->kind == CONVOY_DEVICE_CPU ? DISTURBANCE_SECONDS : 0;
    double bar = INFINITY;
    for (int round = 0; round < CVY_COUNT(cut_after); round++) {
        double best = INFINITY;
        for (contestant *one = c->all; one < c->all + c->count; one++) {
            /* The first also met the tensors first. */
            if (cvy_record_seconds(&one->record) > bar && one > c->all)
                continue;
            const convoy_status status = take_turn(c, one, why);
            if (status != CONVOY_OK)
                return status;
            best = fmin(best, cvy_record_seconds(&one->record));
        }
        bar = cut_after[round] * best + (round + 1 < LEAST_ROUNDS) * slack;
        if (round + 1 >= LEAST_ROUNDS && cvy_now() > end)
            break;
    }
    return CONVOY_OK;
}

/* A candidate that is far behind, and is estimated so, would only make the file longer. */
static int keep_telling_records(const contest *c, cvy_record *records)
{
    const double far_behind = habits[c->device->kind].far_behind;
    double best = INFINITY;
    for (int i = 0; i < c->count; i++)
        best = fmin(best, cvy_record_seconds(&c->all[i].record));
    int kept = 0;
    for (const contestant *one = c->all; one < c->all + c->count; one++)
        if (cvy_record_seconds(&one->record) < far_behind * best ||
            one->plan->entry.seconds < far_behind * c->all->plan->entry.seconds)
            records[kept++] = one->record;
    return kept;
}

static convoy_status record_layer(const convoy_context *context, contest *c, const char *text,
                                  cvy_reason *why)
{
    convoy_problem given, p;
    cvy_survey survey;
    const cvy_query query = {context, &p, .breadth = CVY_CONTENDERS};
    convoy_status status;
    if ((status = cvy_parse(text, NULL, &given, why)) != CONVOY_OK ||
        (status = cvy_normalise(&given, &p, why)) != CONVOY_OK ||
        (status = cvy_survey_create(&query, &survey, why)) != CONVOY_OK)
        return status;
    c->count = 0;
    if (survey.viable > 0)
        admit(c, &query, &survey);
    cvy_survey_destroy(&survey);
    if ((status = bind(c, &p, why)) == CONVOY_OK)
        status = race(c, why);
    cvy_record records[CVY_MOST_RECORDS];
    const int kept = keep_telling_records(c, records);
    for (int i = 0; i < c->count; i++) {
        if (c->all[i].recording)
            c->device->ops->discard(c->device, c->all[i].recording);
        convoy_plan_destroy(c->all[i].plan);
    }
    if (status == CONVOY_OK)
        cvy_write_layer(stdout, &p, records, kept);
    return status;
}

typedef struct pass {
    const cvy_device *device;
    cvy_elementwise op;
} pass;

static convoy_status run_pass(void *argument, void *stream, cvy_reason *why)
{
    const pass *p = argument;
    return p->device->ops->tensor->elementwise(p->device, &p->op, stream, why);
}

/* A ReLU of a channels-last tensor. */
static convoy_status record_pass(const contest *c, int64_t bytes, cvy_reason *why)
{
    enum { CHANNELS = 64, SAMPLES = 5 };
    const int64_t pixels = cvy_max(bytes / (2 * CHANNELS * (int64_t)sizeof(float)), 1);
    const size_t each = (size_t)(pixels * CHANNELS) * sizeof(float);
    const cvy_strides strides = {
        .image = pixels * CHANNELS, .channel = 1, .axis = {0, 0, CHANNELS}};
    pass p = {c->device,
              {.extent = {1, CHANNELS, {1, 1, pixels}},
               .x = {NULL, CONVOY_F32, strides},
               .y = {NULL, CONVOY_F32, strides},
               .epilogue.act = CONVOY_ACT_RELU}};
    const int repeats = bytes < 64 << 20 ? habits[c->device->kind].most_repeats : 1;
    double seconds = 0;
    convoy_status status;
    if (!c->device->ops->tensor)
        return cvy_invalid(why, "this device has no element-wise pass");
    if ((status = cvy_stage_room(c->stage, CVY_ROOM_X, each, &p.op.x.data, why)) != CONVOY_OK ||
        (status = cvy_stage_room(c->stage, CVY_ROOM_Y, each, &p.op.y.data, why)) != CONVOY_OK ||
        (status = time_work(c->device, run_pass, &p, repeats, SAMPLES, &seconds, why)) != CONVOY_OK)
        return status;
    cvy_write_pass(stdout, 2 * (int64_t)each, seconds);
    return CONVOY_OK;
}

static convoy_status record_all(const convoy_context *context, double seconds, cvy_reason *why)
{
    static contest c;
    cvy_stage stage = {.device = cvy_context_device(context, context->wanted)};
    c = (contest){stage.device, .stage = &stage};
    const double end = cvy_now() + seconds;
    convoy_status status = CONVOY_OK;
    static char line[CVY_MAX_LINE_BYTES];
    cvy_write_machine(stdout, context);
    while (status == CONVOY_OK && cvy_now() < end && fgets(line, sizeof line, stdin)) {
        if (strncmp(line, CVY_PASS_WORD, strlen(CVY_PASS_WORD)) == 0)
            status = record_pass(&c, strtoll(line + strlen(CVY_PASS_WORD), NULL, 10), why);
        else if (cvy_is_timed_problem(line))
            status = record_layer(context, &c, line, why);
        if (status != CONVOY_OK)
            cvy_locate(why, "%.*s", (int)strcspn(line, "\n"), line);
        else if (fflush(stdout) != 0)
            status = cvy_fail(why, CONVOY_ERROR_INVALID, "cannot write the timings");
    }
    cvy_stage_clear(&stage);
    return status;
}

int main(int argc, char **argv)
{
    const bool cuda = argc > 1 && strcmp(argv[1], "cuda") == 0;
    if (argc < 2 || argc > 3 || (!cuda && strcmp(argv[1], "cpu") != 0)) {
        fputs("usage: record cpu|cuda [SECONDS] <problems >timings\n", stderr);
        return 2;
    }
    const convoy_context_options options = {.device = cuda ? CONVOY_DEVICE_CUDA : CONVOY_DEVICE_CPU,
                                            .threads = 1};
    convoy_context *context = NULL;
    cvy_reason why;
    convoy_status status = cvy_context_create(&options, &context, &why);
    if (status == CONVOY_OK)
        status = record_all(context, argc > 2 ? strtod(argv[2], NULL) : INFINITY, &why);
    convoy_context_destroy(context);
    if (status != CONVOY_OK)
        fprintf(stderr, "record: %s\n", why.text);
    return status != CONVOY_OK;
}
