/* Writes and reads recorded timings. */
#include "bench/cost/timings.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "core/arith.h"
#include "core/shape.h"
#include "core/text.h"
#include "cpu/device.h"
#include "cpu/microarchitecture.h"
#include "dispatch/solvers.h"
#include "gpu/catalogue.h"

#define CPU_WORD "cpu "
#define GPU_WORD "gpu "
#define MICROSECOND 1e-6

void cvy_write_machine(FILE *file, const convoy_context *context)
{
    const cvy_cpu *cpu = &context->machine.cpu;
    const cvy_gpu *gpu = &context->machine.gpu;
    if (context->wanted == CONVOY_DEVICE_CUDA)
        fprintf(file, GPU_WORD "%d %d %" PRId64 " %.4g %.4g %s\n", gpu->capability,
                gpu->multiprocessors, gpu->l2_bytes, gpu->hertz, gpu->memory_bytes_per_second,
                gpu->name);
    else
        fprintf(file, CPU_WORD "%s %s %" PRId64 " %" PRId64 " %" PRId64 " %d\n",
                context->topology.prices, cvy_isa_name(cpu->isa), cpu->l1_bytes, cpu->l2_bytes,
                cpu->l3_bytes, cpu->l3_cores);
}

static void write_time(FILE *file, char mark, double seconds)
{
    const double time = seconds / MICROSECOND;
    if (time > 0)
        fprintf(file, time < 100 ? "%c%.3g" : "%c%.0f", mark, time);
}

void cvy_write_layer(FILE *file, const convoy_problem *normal, const cvy_record *records, int count)
{
    fputs(cvy_format(normal, false).text, file);
    const cvy_solver *solver;
    for (int s = 0; (solver = cvy_solver_at(s)); s++)
        for (int i = 0, written = 0; i < count; i++) {
            if (records[i].solver != solver)
                continue;
            if (written++ == 0)
                fprintf(file, "\n %s", solver->name);
            fprintf(file, " %s", records[i].variant);
            write_time(file, '=', records[i].warm);
            write_time(file, '/', records[i].cold);
            write_time(file, '+', records[i].packing);
        }
    fputc('\n', file);
}

void cvy_write_pass(FILE *file, int64_t bytes, double seconds)
{
    fprintf(file, CVY_PASS_WORD "%" PRId64, bytes);
    write_time(file, '=', seconds);
    fputc('\n', file);
}

/* -------------------------------------------------------------------------------- reading */

static char *after(char *line, const char *word)
{
    return strncmp(line, word, strlen(word)) == 0 ? line + strlen(word) : NULL;
}

bool cvy_is_timed_problem(const char *line)
{
    static const char *const others[] = {" cpu.", " cuda.", CPU_WORD, GPU_WORD, CVY_PASS_WORD};
    for (int i = 0; i < CVY_COUNT(others); i++)
        if (strncmp(line, others[i], strlen(others[i])) == 0)
            return false;
    return !cvy_is_blank(line);
}

static convoy_status read_cpu(char *text, convoy_context *context, cvy_reason *why)
{
    const char *name = strsep(&text, " "), *isa = strsep(&text, " ");
    const cvy_microarchitecture *design = cvy_microarchitecture_named(name);
    if (!design || !text)
        return cvy_invalid(why, "needs a microarchitecture with a table, an ISA and four sizes");
    cvy_cpu *cpu = &context->machine.cpu;
    *cpu = (cvy_cpu){.isa = CONVOY_ISA_AVX512, .threads = 1, .node_cores = 1};
    while (cpu->isa > CONVOY_ISA_BEST && strcmp(cvy_isa_name(cpu->isa), isa) != 0)
        cpu->isa--;
    cpu->l1_bytes = strtoll(text, &text, 10);
    cpu->l2_bytes = strtoll(text, &text, 10);
    cpu->l3_bytes = strtoll(text, &text, 10);
    cpu->l3_cores = (int)strtol(text, &text, 10);
    if (cpu->isa == CONVOY_ISA_BEST || cpu->l1_bytes <= 0 || cpu->l2_bytes <= 0 ||
        cpu->l3_bytes <= 0 || cpu->l3_cores <= 0)
        return cvy_invalid(why, "needs an ISA and four positive sizes");
    context->cpu = (cvy_device){.kind = CONVOY_DEVICE_CPU, .ops = &cvy_cpu_ops, .isa = cpu->isa};
    context->topology.prices = cvy_cpu_rate(cpu, design)->name;
    return CONVOY_OK;
}

/* The catalogue's card of that capability supplies the limits of a multiprocessor. */
static convoy_status read_gpu(char *text, convoy_context *context, cvy_reason *why)
{
    const long capability = strtol(text, &text, 10);
    cvy_gpu gpu = {0};
    for (int i = 0; cvy_gpu_name(i) && gpu.capability != capability; i++)
        cvy_gpu_named(cvy_gpu_name(i), &gpu, why);
    gpu.multiprocessors = (int)strtol(text, &text, 10);
    gpu.l2_bytes = strtoll(text, &text, 10);
    gpu.hertz = strtod(text, &text);
    gpu.memory_bytes_per_second = strtod(text, &text);
    if (capability <= 0 || gpu.capability != capability || gpu.multiprocessors <= 0 ||
        gpu.l2_bytes <= 0 || !(gpu.hertz > 0 && gpu.memory_bytes_per_second > 0))
        return cvy_invalid(why, "needs a capability in the catalogue, and four positive figures");
    cvy_gpu_rate(&gpu);
    context->machine.cpu.isa = CONVOY_ISA_GENERIC;
    cvy_cpu_rate(&context->machine.cpu, cvy_microarchitecture_named("generic"));
    cvy_context_describe_gpu(context, &gpu);
    return CONVOY_OK;
}

/* Arrays double whenever their count is a power of two. */
static void *with_room(void *array, int count, size_t size)
{
    return count & (count - 1) ? array : reallocarray(array, count ? 2 * (size_t)count : 1, size);
}

static convoy_status add_layer(cvy_timings *t, const cvy_timed_layer *layer, cvy_reason *why)
{
    if (!t->context.machine.cpu.prices)
        return cvy_invalid(why, "a line that starts with cpu or gpu must come first");
    cvy_timed_layer *layers = with_room(t->layers, t->layer_count, sizeof *layers);
    if (!layers)
        return cvy_no_memory(why, "the timings");
    t->layers = layers;
    layers[t->layer_count] = *layer;
    layers[t->layer_count++].first = t->record_count;
    return CONVOY_OK;
}

/* variant=warm/cold+packing */
static convoy_status add_record(cvy_timings *t, const cvy_solver *solver, char *word,
                                cvy_reason *why)
{
    cvy_record record = {.solver = solver};
    char *time = strrchr(word, '=');
    if (!time || time - word >= CVY_VARIANT_SIZE)
        return cvy_invalid(why, "\"%.100s\" is not variant=time", word);
    memcpy(record.variant, word, (size_t)(time - word));
    record.warm = strtod(time + 1, &time) * MICROSECOND;
    record.cold = *time == '/' ? strtod(time + 1, &time) * MICROSECOND : 0;
    record.packing = *time == '+' ? strtod(time + 1, &time) * MICROSECOND : 0;
    if (*time || !(record.warm > 0 && record.cold >= 0 && record.packing >= 0))
        return cvy_invalid(why, "\"%.100s\" has a time that is no positive number", word);
    if (t->layer_count == 0 || t->layers[t->layer_count - 1].count == CVY_MOST_RECORDS)
        return cvy_invalid(why, "a problem must come first, with at most %d times",
                           CVY_MOST_RECORDS);
    cvy_record *records = with_room(t->records, t->record_count, sizeof *records);
    if (!records)
        return cvy_no_memory(why, "the timings");
    t->records = records;
    records[t->record_count++] = record;
    t->layers[t->layer_count - 1].count++;
    return CONVOY_OK;
}

static convoy_status read_records(cvy_timings *t, char *text, cvy_reason *why)
{
    const char *name = strsep(&text, " ");
    const cvy_solver *solver;
    for (int i = 0; (solver = cvy_solver_at(i)) && strcmp(solver->name, name) != 0; i++)
        continue;
    convoy_status status = CONVOY_OK;
    while (solver && text && status == CONVOY_OK)
        status = add_record(t, solver, strsep(&text, " "), why);
    return status;
}

static convoy_status read_line(cvy_timings *t, char *line, cvy_reason *why)
{
    char *rest;
    cvy_timed_layer layer = {0};
    convoy_problem given;
    convoy_status status;
    line[strcspn(line, "\r\n")] = '\0';
    if (cvy_is_blank(line))
        return CONVOY_OK;
    if ((rest = after(line, " ")))
        return read_records(t, rest, why);
    if ((rest = after(line, CPU_WORD)))
        return read_cpu(rest, &t->context, why);
    if ((rest = after(line, GPU_WORD)))
        return read_gpu(rest, &t->context, why);
    if ((rest = after(line, CVY_PASS_WORD))) {
        if ((layer.pass_bytes = strtoll(rest, &rest, 10)) <= 0)
            return cvy_invalid(why, "a pass needs a positive number of bytes");
        status = add_layer(t, &layer, why);
        return status == CONVOY_OK ? add_record(t, NULL, rest, why) : status;
    }
    if ((status = cvy_parse(line, NULL, &given, why)) != CONVOY_OK ||
        (status = cvy_normalise(&given, &layer.problem, why)) != CONVOY_OK)
        return status;
    return add_layer(t, &layer, why);
}

convoy_status cvy_timings_read(const char *path, cvy_timings *timings, cvy_reason *why)
{
    FILE *file = fopen(path, "r");
    if (!file)
        return cvy_invalid(why, "%s: %s", path, strerror(errno));
    *timings = (cvy_timings){.context.wanted = CONVOY_DEVICE_CPU};
    char *line = NULL;
    size_t size = 0;
    int number = 0;
    convoy_status status = CONVOY_OK;
    for (; status == CONVOY_OK && getline(&line, &size, file) >= 0; number++)
        status = read_line(timings, line, why);
    if (status == CONVOY_OK && timings->record_count == 0)
        status = cvy_invalid(why, "there are no timings");
    free(line);
    fclose(file);
    if (status != CONVOY_OK) {
        cvy_locate(why, "%s:%d", path, number);
        cvy_timings_free(timings);
    }
    return status;
}

void cvy_timings_free(cvy_timings *timings)
{
    free(timings->layers);
    free(timings->records);
    *timings = (cvy_timings){0};
}
