/* The implicit-GEMM solvers without a GPU: their index arithmetic, their copies and their tiles. */
#include "check/generate.h"
#include "core/arith.h"
#include "gpu/catalogue.h"
#include "gpu/gemm/lower.h"
#include "gpu/gemm/solvers.h"
#include "gpu/gemm/tiling.h"
#include "tests/fixture.h"

enum { PROBLEMS = 400, PRODUCTS = 20000, SEED = 5, ABSENT = -1 };

static cvy_reason why;

/* The offset of an element as the kernels work it out, or ABSENT. */
static int64_t element_at(const cvy_product *p, const cvy_side *side, const cvy_offsets *o,
                          int64_t group, int64_t pixel, int64_t index)
{
    if (pixel >= p->pixels || index >= side->count)
        return ABSENT;
    int64_t offset = o->origin + group * o->group;
    uint32_t word = 2 * CVY_PRESENT;
    for (int a = CVY_W; a >= 0; pixel /= p->grid[a--].value) {
        const cvy_bound *b = &side->bound[a];
        const int64_t at = pixel % p->grid[a].value, first = b->start + at * b->step;
        offset += at * o->pixel[a];
        word += (uint32_t)(b->reach - cvy_clamp(-first, 0, b->reach)) * b->low;
        word += (uint32_t)(b->reach - 1 + cvy_clamp(b->size - first, 0, b->reach)) * b->high;
    }
    for (int i = 0; i < CVY_DIGITS; index /= side->radix[i++].value) {
        offset += index % side->radix[i].value * o->digit[i];
        word += (uint32_t)(index % side->radix[i].value) * side->word[i];
    }
    return ~word & side->guards ? ABSENT : offset + pixel * o->image;
}

typedef void (*task_check)(const convoy_problem *normal, const cvy_gemm_task *task, int order);

static void check_random_tasks(task_check check)
{
    int checked = 0;
    for (int i = 0; i < PROBLEMS; i++) {
        const convoy_problem normal = cvy_random_problem(SEED, i, PRODUCTS);
        cvy_problem p;
        cvy_gemm_task task;
        cvy_lower(&normal, &p);
        const int order = i % 2 ? i / 2 % CVY_ORDERS : cvy_best_order(&p);
        if (cvy_is_pooling(p.op) || p.batch == 0 || !cvy_task_of(&p, order, &task, &why))
            continue;
        check(&normal, &task, order);
        checked++;
    }
    assert_true(checked > PROBLEMS / 2);
}

static void check_outputs(const convoy_problem *normal, const cvy_gemm_task *task, int order)
{
    (void)order;
    const cvy_product *p = &task->product;
    const cvy_view y = cvy_view_of(normal, CVY_Y);
    const int64_t span = cvy_view_span(&y), n_count = p->n.count;
    int *writes = calloc((size_t)span, sizeof *writes);
    assert_non_null(writes);
    int64_t total = 0;
    for (int64_t i = 0; i < task->problem->groups * p->pixels * n_count; i++) {
        const int64_t at = element_at(p, &p->n, &p->y, i / n_count / p->pixels,
                                      i / n_count % p->pixels, i % n_count);
        if (at == ABSENT)
            continue;
        assert_in_range(at, 0, span - 1);
        writes[at]++;
        total++;
    }
    assert_int_equal(total, cvy_view_elements(&y));
    for (int64_t i = 0; i < total; i++) {
        const cvy_point point = cvy_point_at(&y, i);
        assert_int_equal(writes[cvy_point_offset(&y, &point)], 1);
    }
    free(writes);
}

static void each_output_is_written_once(void **state)
{
    (void)state;
    check_random_tasks(check_outputs);
}

/* The input of a convolution's pixel and k in the first group, by the definition. */
static int64_t input_at(const cvy_problem *p, int order, int64_t pixel, int64_t k_index)
{
    const int64_t taps = cvy_volume(p->kernel);
    int64_t tap = order & CVY_TAPS_INNER ? k_index % taps : k_index / p->in_channels;
    int64_t offset =
        (order & CVY_TAPS_INNER ? k_index / taps : k_index % p->in_channels) * p->x.channel;
    for (int a = CVY_W; a >= 0; pixel /= p->out[a], tap /= p->kernel[a], a--) {
        const int64_t i =
            pixel % p->out[a] * p->stride[a] + tap % p->kernel[a] * p->dilation[a] - p->pad[a];
        if (i < 0 || i >= p->in[a])
            return ABSENT;
        offset += i * p->x.axis[a];
    }
    return offset + pixel * p->x.image;
}

static void check_inputs(const convoy_problem *normal, const cvy_gemm_task *task, int order)
{
    const cvy_product *p = &task->product;
    const cvy_view x = cvy_view_of(normal, CVY_X);
    const int64_t k_count = p->k.count, span = cvy_view_span(&x);
    for (int64_t i = 0; i < p->pixels * k_count; i++) {
        const int64_t at = element_at(p, &p->k, &p->x, 0, i / k_count, i % k_count);
        if (normal->op == CONVOY_OP_CONV)
            assert_int_equal(at, input_at(task->problem, order, i / k_count, i % k_count));
        else if (at != ABSENT)
            assert_in_range(at, 0, span - 1);
    }
}

static void each_term_reads_its_input_or_padding(void **state)
{
    (void)state;
    check_random_tasks(check_inputs);
}

static int dealt(const cvy_stage_layout *s, const cvy_deal *d, int thread)
{
    return (thread >> s->piece_shift) * d->high + (thread & d->mask) * d->low;
}

/* Follows a warpgroup's copy of its last stage of the last group. */
static void check_stage(const cvy_gemm_task *task, const cvy_side *side, const cvy_offsets *o,
                        const cvy_stage_layout *s, uintptr_t base)
{
    const cvy_product *p = &task->product;
    const int indices = CVY_CHUNK_BYTES / p->element_bytes,
              items = s->piece_bytes / p->element_bytes;
    const int first_pixel = (p->pixels - 1) / CVY_TILE_PIXELS * CVY_TILE_PIXELS;
    const int first_index = (side->count - 1) / indices * indices;
    const int64_t group = task->problem->groups - 1;
    const bool by_pixel = s->rows == CVY_PIXEL_ROWS, pairs = s->rows == CVY_PAIR_ROWS;
    bool copied[CVY_TILE_PIXELS][CVY_CHUNK_BYTES / 2] = {0};
    for (int piece = 0; piece < CVY_TILE_PIXELS * indices / items; piece++) {
        const int thread = piece % CVY_WARPGROUP_THREADS, pass = piece / CVY_WARPGROUP_THREADS;
        const int informer = thread / s->lanes * s->lanes + pass;
        const int pixel = dealt(s, &s->pixel, by_pixel ? informer : thread);
        const int index = dealt(s, &s->index, by_pixel ? thread : informer);
        const int64_t start =
            element_at(p, side, o, group, first_pixel + pixel, first_index + index);
        assert_in_range(dealt(s, &s->address, thread) + pass * s->pass_bytes, 0,
                        CVY_STAGE_BYTES - s->piece_bytes);
        assert_true(start == ABSENT || (base + start * p->element_bytes) % s->piece_bytes == 0);
        for (int i = 0; i < items; i++) {
            const int own_pixel = pixel + (by_pixel ? 0 : pairs ? i / 2 : i);
            const int own_index = index + (by_pixel ? i : pairs ? i % 2 : 0);
            assert_true(own_pixel < CVY_TILE_PIXELS && own_index < indices);
            assert_false(copied[own_pixel][own_index]);
            copied[own_pixel][own_index] = true;
            assert_int_equal(
                element_at(p, side, o, group, first_pixel + own_pixel, first_index + own_index),
                start == ABSENT ? ABSENT : start + i);
        }
    }
}

static void check_stages(const convoy_problem *normal, const cvy_gemm_task *task, int order)
{
    (void)normal, (void)order;
    static _Alignas(CVY_WIDEST_PIECE) char memory[CVY_WIDEST_PIECE];
    const cvy_product *p = &task->product;
    const bool residual = task->problem->epilogue.residual;
    for (int shift = 0; shift < 3 * p->element_bytes; shift += p->element_bytes) {
        char *const start = memory + shift;
        cvy_product_run run = {*p, .x = start, .y = start,
                               .epilogue.residual = residual ? memory : NULL};
        cvy_lay_stages(&run, task->accesses);
        check_stage(task, &p->k, &p->x, &run.x_stage, (uintptr_t)run.x);
        check_stage(task, &p->n, &p->y, &run.y_stage, (uintptr_t)run.y);
        if (residual)
            check_stage(task, &p->n, &p->residual, &run.residual_stage, (uintptr_t)memory);
        assert_int_equal(run.residual_stage.rows, run.y_stage.rows);
    }
}

static void pieces_are_aligned_runs_that_cover_a_stage(void **state)
{
    (void)state;
    check_random_tasks(check_stages);
}

static void common_layers_move_in_the_widest_pieces(void **state)
{
    (void)state;
    static const struct {
        const char *text;
        cvy_rows x_rows, y_rows;
        int x_bytes, y_bytes;
    } cases[] = {
        {"x=2x64x8x8 w=32x64x1x1", CVY_INDEX_ROWS, CVY_INDEX_ROWS, 16, 16},
        {"x=2x64x14x14 w=32x64x1x1 dtype=bf16", CVY_INDEX_ROWS, CVY_INDEX_ROWS, 8, 8},
        {"x=2x64x7x7 w=32x64x1x1", CVY_INDEX_ROWS, CVY_INDEX_ROWS, 4, 4},
        {"x=2x64x7x7 w=255x64x3x3 pad=1 layout=nhwc", CVY_PIXEL_ROWS, CVY_PIXEL_ROWS, 16, 4},
        {"x=2x3x64x64 w=96x3x16x16 stride=16", CVY_PIXEL_ROWS, CVY_INDEX_ROWS, 16, 16},
        {"op=transposed x=2x64x8x8 w=64x32x2x2 stride=2", CVY_INDEX_ROWS, CVY_PAIR_ROWS, 16, 16},
    };
    for (int i = 0; i < CVY_COUNT(cases); i++) {
        const convoy_problem normal = problem_of(cases[i].text);
        cvy_problem p;
        cvy_gemm_task task;
        cvy_lower(&normal, &p);
        assert_true(cvy_task_of(&p, cvy_best_order(&p), &task, &why));
        assert_int_equal(task.accesses.x.rows, cases[i].x_rows);
        assert_int_equal(task.accesses.x.piece_bytes, cases[i].x_bytes);
        assert_int_equal(task.accesses.y.rows, cases[i].y_rows);
        assert_int_equal(task.accesses.y.piece_bytes, cases[i].y_bytes);
    }
}

/* Gives the number of the solver's candidates. */
static int check_launches(const convoy_context *context, const convoy_problem *normal,
                          const char *solver)
{
    const cvy_query query = {context, normal, {.solver = solver}, CVY_EVERY};
    cvy_survey survey;
    assert_ok(cvy_survey_create(&query, &survey, &why), &why);
    const int count = survey.viable;
    for (int i = 0; i < count; i++) {
        convoy_plan *plan;
        cvy_description d = {0};
        assert_ok(cvy_plan_from_entry(&query, &survey.entries[i], &plan, &why), &why);
        plan->core.candidate.solver->describe(&plan->core, &d);
        const cvy_block block = {d.kernels->threads, d.kernels->registers, d.kernels->shared_bytes};
        assert_true(cvy_occupancy_of(&context->machine.gpu, block).blocks > 0);
        assert_in_range(d.kernels->blocks, 1, INT32_MAX);
        assert_true(plan->entry.seconds > 0 && plan->entry.workspace_bytes == 0);
        convoy_plan_destroy(plan);
    }
    cvy_survey_destroy(&survey);
    return count;
}

static void every_tile_fits_every_described_gpu(void **state)
{
    (void)state;
    for (int g = 0; cvy_gpu_name(g); g++) {
        convoy_context *context = context_on(cvy_gpu_name(g));
        const int capability = context->machine.gpu.capability;
        int ampere = 0, hopper = 0;
        for (int i = 0; i < PROBLEMS / 4; i++) {
            const convoy_problem p = cvy_random_problem(SEED, i, 0);
            if (cvy_is_pooling(p.op) || p.x[0] == 0)
                continue;
            assert_true(check_launches(context, &p, "cuda.plain") > 0);
            ampere +=
                check_launches(context, &p, "cuda.mma") + check_launches(context, &p, "cuda.small");
            hopper += check_launches(context, &p, "cuda.gather") +
                      check_launches(context, &p, "cuda.matrix") +
                      check_launches(context, &p, "cuda.lean") +
                      check_launches(context, &p, "cuda.stem");
        }
        assert_int_equal(ampere > 0, capability >= 80);
        assert_int_equal(hopper > 0, capability == 90);
        convoy_context_destroy(context);
    }
}

static void what_tensor_cores_decline_has_a_reason_and_a_plain_kernel(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"x=1x8x9x9 w=8x8x3x3 math=direct", "math=direct"},
        {"x=1x64x8192x8192 w=8x64x1x1", "x spans 4.29e+09 elements"},
        {"x=4096x1x1024x1024 w=1x1x1x1", "4294967296 pixels"},
        {"x=1x2x99x99x99 w=2x2x2x2x2 dilation=40 pad=20", "a padded window of 41"},
        {"op=transposed x=1x2x9x9 w=2x2x1x1 stride=50", "only 1 in 2500 taps"},
    };
    convoy_context *context = context_on("A100");
    for (int i = 0; i < CVY_COUNT(cases); i++) {
        const convoy_problem p = problem_of(cases[i][0]);
        const convoy_plan_options options = {.size = sizeof options, .solver = "cuda.mma"};
        convoy_plan *plan;
        assert_fails(convoy_plan_create(context, &p, &options, &plan), CONVOY_ERROR_DECLINED,
                     cases[i][1]);
        assert_true(check_launches(context, &p, "cuda.plain") > 0);
    }
    convoy_context_destroy(context);
}

static void weights_packed_for_one_layout_serve_the_other(void **state)
{
    (void)state;
    const convoy_problem first = problem_of("x=1x8x9x9 w=8x8x3x3");
    const convoy_problem second = problem_of("x=7x8x300x5 w=8x8x3x3 layout=nhwc");
    convoy_context *context = context_on("A100");
    convoy_plan *packed_for =
        plan_with(context, &first, (convoy_plan_options){.solver = "cuda.mma"});
    const cvy_candidate *held = &packed_for->core.candidate;
    convoy_plan *other =
        plan_with(context, &second, (convoy_plan_options){.weight_format = held->weight_format});
    assert_int_equal(other->core.candidate.packed_bytes, held->packed_bytes);
    convoy_plan_destroy(other);
    convoy_plan_destroy(packed_for);
    convoy_context_destroy(context);
}

static bool is_ours(const cvy_solver *solver)
{
    for (int i = 0; cvy_gpu_gemm_solvers[i]; i++)
        if (cvy_gpu_gemm_solvers[i] == solver)
            return true;
    return false;
}

static void each_kind_of_layer_gets_its_kernel(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        {"H100", "x=32x512x28x28 w=128x512x1x1 math=tf32", "cuda.matrix"},
        {"H100", "x=32x3x299x299 w=32x3x3x3 stride=2 math=tf32", "cuda.stem"},
        {"H100", "x=1x2048x1x1 w=1000x2048x1x1 dtype=f16", "cuda.lean"},
        {"H100", "x=1x1024x7x7 w=256x1024x1x1 dtype=f16", "cuda.small"},
        {"H100", "x=1x192x28x28 w=64x192x1x1 dtype=f16 layout=nhwc", "cuda.lean"},
        {"A100", "x=32x128x28x28 w=128x128x3x3 pad=1 dtype=f16", "cuda.mma"},
        {"A100", "x=1x512x7x7 w=512x512x3x3 pad=1", "cuda.small"},
        {"T4", "x=32x128x28x28 w=128x128x3x3 pad=1", "cuda.plain"},
    };
    for (int i = 0; i < CVY_COUNT(cases); i++) {
        const convoy_problem p = problem_of(cases[i][1]);
        convoy_context *context = context_on(cases[i][0]);
        const cvy_query query = {.context = context, .problem = &p};
        cvy_survey survey;
        assert_ok(cvy_survey_create(&query, &survey, &why), &why);
        int best = 0;
        while (!is_ours(survey.entries[best].candidate.solver))
            best++;
        assert_contains(survey.entries[best].name, cases[i][2]);
        cvy_survey_destroy(&survey);
        convoy_context_destroy(context);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_output_is_written_once),
        cmocka_unit_test(each_term_reads_its_input_or_padding),
        cmocka_unit_test(pieces_are_aligned_runs_that_cover_a_stage),
        cmocka_unit_test(common_layers_move_in_the_widest_pieces),
        cmocka_unit_test(every_tile_fits_every_described_gpu),
        cmocka_unit_test(what_tensor_cores_decline_has_a_reason_and_a_plain_kernel),
        cmocka_unit_test(weights_packed_for_one_layout_serve_the_other),
        cmocka_unit_test(each_kind_of_layer_gets_its_kernel),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
