/* Faulty ways of computing y. */
#include "tests/planted.h"

#include <stdio.h>
#include <stdlib.h>

#include "core/element.h"
#include "tests/fixture.h"

static const cvy_pool one_thread = {.threads = 1};

scene scene_open(const char *text, cvy_data_kind kind)
{
    scene s = {.problem = problem_of(text)};
    const convoy_problem *p = &s.problem;
    for (cvy_operand_id id = 0; id < CVY_INPUT_OPERANDS; id++)
        if (cvy_operand_of(p, id).present)
            s.data.operands[id] = malloc(cvy_operand_of(p, id).bytes);
    s.y = calloc(cvy_tensor_bytes(p, cvy_result_role(p->pass)), 1);
    cvy_data_fill(&s.data, p, kind, 1, &one_thread);
    const convoy_tensors tensors = cvy_data_tensors(&s.data);
    s.reference = cvy_reference_of(p, &tensors);
    return s;
}

scene scene_at_rank(int rank, const char *channels, const char *filters, const char *keys,
                    cvy_data_kind kind)
{
    static const char *const sizes[] = {"x42", "x7x10", "x4x5x6"};
    char text[256];
    const int length = snprintf(text, sizeof text, "%s x=2x%s%s", keys, channels, sizes[rank - 1]);
    if (filters)
        snprintf(text + length, sizeof text - (size_t)length, " w=%s%.*s", filters, 2 * rank,
                 "x3x3x3");
    return scene_open(text, kind);
}

void scene_close(scene *s)
{
    for (cvy_operand_id id = 0; id < CVY_INPUT_OPERANDS; id++)
        free(s->data.operands[id]);
    free(s->y);
}

static void store(scene *s, const cvy_reference *r, const cvy_point *point, double value)
{
    cvy_store(s->y, r->problem.dtype, cvy_point_offset(&r->y, point), (float)value);
}

void scene_compute_from(scene *s, const char *overrides, const convoy_tensors *inputs)
{
    const convoy_problem p = problem_with(cvy_format(&s->problem, false).text, overrides);
    const cvy_reference r = cvy_reference_of(&p, inputs);
    assert_memory_equal(r.y.size, s->reference.y.size, sizeof r.y.size);
    for (int64_t i = 0; i < cvy_view_elements(&r.y); i++) {
        const cvy_point point = cvy_point_at(&r.y, i);
        store(s, &r, &point, cvy_reference_at(&r, &point).value);
    }
}

void scene_compute(scene *s, const char *overrides)
{
    scene_compute_from(s, overrides, &s->reference.given);
}

float *scene_copy(const scene *s, cvy_role role, float (*change)(float))
{
    const float *from = role == CVY_X          ? s->data.x
                        : role == CVY_W_TENSOR ? s->data.w
                                               : s->data.residual;
    const size_t count = cvy_tensor_bytes(&s->problem, role) / sizeof *from;
    float *copy = calloc(count, sizeof *copy);
    for (size_t i = 0; i < count; i++)
        copy[i] = change(from[i]);
    return copy;
}

float unchanged(float v)
{
    return v;
}

void scene_round_inputs(scene *s, float (*to_narrow)(float), const char *overrides)
{
    convoy_tensors inputs = s->reference.inputs;
    float *x = scene_copy(s, CVY_X, to_narrow), *w = scene_copy(s, CVY_W_TENSOR, to_narrow);
    inputs.x = x;
    inputs.w = w;
    scene_compute_from(s, overrides, &inputs);
    free(x);
    free(w);
}

static float keep_11_bits(float v, float (*to_whole)(float))
{
    int exponent;
    const float fraction = frexpf(v, &exponent);
    return ldexpf(to_whole(ldexpf(fraction, 11)), exponent - 11);
}

float round_to_tf32_even(float v)
{
    return keep_11_bits(v, rintf);
}

float round_to_tf32_away(float v)
{
    return keep_11_bits(v, roundf);
}

float truncate_to_tf32(float v)
{
    return keep_11_bits(v, truncf);
}

float round_to_f16(float v)
{
    return cvy_from_f16(cvy_to_f16(v));
}

float round_to_bf16(float v)
{
    return cvy_from_bf16(cvy_to_bf16(v));
}

typedef struct {
    const cvy_reference *r;
    int64_t k;
    float (*round_sum)(float);
    int block, pending_terms;
    float sum, pending, transformed[6];
} running;

static float x_at(const running *run, cvy_point input, int64_t c, int64_t step)
{
    input.at[1] = c;
    input.at[run->r->x.dims - 1] += step;
    return cvy_load(run->r->inputs.x, run->r->problem.dtype, cvy_point_offset(&run->r->x, &input));
}

static float w_at(const running *run, cvy_point tap, int64_t c, int64_t step)
{
    tap.at[0] = run->k;
    tap.at[1] = c;
    tap.at[run->r->w.dims - 1] += step;
    return cvy_load(run->r->inputs.w, run->r->problem.dtype, cvy_point_offset(&run->r->w, &tap));
}

static void add_narrowly(void *argument, const cvy_point *input, const cvy_point *tap)
{
    running *run = argument;
    for (int64_t c = 0; c < run->r->x.size[1]; c++) {
        run->pending += x_at(run, *input, c, 0) * w_at(run, *tap, c, 0);
        if (++run->pending_terms % run->block == 0) {
            run->sum = run->round_sum(run->sum + run->pending);
            run->pending = 0;
        }
    }
}

static void finish(scene *s, const cvy_point *point, float sum)
{
    store(s, &s->reference, point,
          cvy_reference_finish(&s->reference, point, (cvy_sum){.value = sum}).value);
}

void scene_sum_narrowly(scene *s, float (*round_sum)(float), int block)
{
    const cvy_reference *r = &s->reference;
    for (int64_t i = 0; i < cvy_view_elements(&r->y); i++) {
        const cvy_point point = cvy_point_at(&r->y, i);
        running run = {r, point.at[1], round_sum, .block = block};
        cvy_reference_taps(r, &point, add_narrowly, &run);
        finish(s, &point, round_sum(run.sum + run.pending));
    }
}

static void add_transformed(void *argument, const cvy_point *input, const cvy_point *tap)
{
    static const float inputs[6][6] = {{4, 0, -5, 0, 1, 0},  {0, -4, -4, 1, 1, 0},
                                       {0, 4, -4, -1, 1, 0}, {0, -2, -1, 2, 1, 0},
                                       {0, 2, -1, -2, 1, 0}, {0, 4, 0, -5, 0, 1}};
    static const float weights[6][3] = {{6, 0, 0}, {-4, -4, -4}, {-4, 4, -4},
                                        {1, 2, 4}, {1, -2, 4},   {0, 0, 24}};
    running *run = argument;
    for (int64_t c = 0; c < run->r->x.size[1] && tap->at[run->r->w.dims - 1] == 0; c++)
        for (int i = 0; i < 6; i++) {
            float x = 0, w = 0;
            for (int j = 0; j < 6; j++)
                x += inputs[i][j] * x_at(run, *input, c, j);
            for (int j = 0; j < 3; j++)
                w += weights[i][j] / 24 * w_at(run, *tap, c, j);
            run->transformed[i] += x * w;
        }
}

void scene_use_winograd(scene *s)
{
    static const float outputs[4][6] = {
        {1, 1, 1, 1, 1, 0}, {0, 1, -1, 2, -2, 0}, {0, 1, 1, 4, 4, 0}, {0, 1, -1, 8, -8, 1}};
    const cvy_reference *r = &s->reference;
    assert_int_equal(r->y.size[r->y.dims - 1] % 4, 0);
    for (int64_t first = 0; first < cvy_view_elements(&r->y); first += 4) {
        cvy_point point = cvy_point_at(&r->y, first);
        running run = {r, .k = point.at[1]};
        cvy_reference_taps(r, &point, add_transformed, &run);
        for (int i = 0; i < 4; i++, point.at[r->y.dims - 1]++) {
            float sum = 0;
            for (int j = 0; j < 6; j++)
                sum += outputs[i][j] * run.transformed[j];
            finish(s, &point, sum);
        }
    }
}

const convoy_report *scene_diagnose(const scene *s)
{
    static convoy_context *context;
    static convoy_report *report;
    if (!context)
        context = context_with((convoy_context_options){.threads = 1});
    convoy_report_destroy(report);
    const convoy_tensors tensors = {.size = sizeof tensors,
                                    .x = s->data.x,
                                    .w = s->data.w,
                                    .scale = s->data.scale,
                                    .bias = s->data.bias,
                                    .residual = s->data.residual,
                                    .y = s->y};
    assert_int_equal(convoy_diagnose(context, &s->problem, &tensors, &report), CONVOY_OK);
    return report;
}

const convoy_report *scene_expect(const scene *s, bool ok, const char *causes)
{
    const convoy_report *report = scene_diagnose(s);
    cvy_reason named = {""};
    for (int i = 0; i < report->cause_count; i++)
        cvy_append(&named, "%s%s", i ? " " : "", report->causes[i]);
    if (strcmp(named.text, causes) != 0 || report->ok != ok)
        fail_msg("%s should give \"%s\" and ok=%d:\n%s", cvy_format(&s->problem, false).text,
                 causes, ok, report->text);
    return report;
}
