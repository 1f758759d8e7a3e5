/* Convoy inside a threaded process: shared plans, callers' pools, OpenMP regions and fork. */
#include <fenv.h>
#include <locale.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cpu/crowding.h"
#include "tests/fixture.h"

enum { THREADS = 4, CALLERS = 3 };

static const char *const layers[] = {
    "x=1x32x40x40 w=32x32x3x3 pad=1 bias=1 act=gelu",
    "x=2x48x30x30 w=40x48x1x1 layout=nhwc",
    "op=transposed x=1x24x20x20 w=24x16x4x4 stride=2 pad=1 math=direct",
    "x=2x32x60x60 w=32x1x5x5 groups=32",
    "op=avgpool x=2x32x80x80 kernel=3",
};

enum { LAYERS = sizeof layers / sizeof *layers };

typedef struct {
    convoy_task task;
    void *argument;
    int32_t index;
} errand;

static void *run_errand(void *argument)
{
    const errand *e = argument;
    fesetround(FE_TONEAREST); /* a pool's threads do not share the caller's mode */
    e->task(e->argument, e->index);
    return NULL;
}

/* The simplest pool: a new thread for each task. `pool` counts the calls. */
static void spawn_threads(void *pool, int32_t count, convoy_task task, void *argument)
{
    pthread_t threads[THREADS];
    errand errands[THREADS];
    if (count > THREADS)
        abort();
    atomic_fetch_add((atomic_int *)pool, 1);
    for (int32_t i = 0; i < count; i++) {
        errands[i] = (errand){task, argument, i};
        pthread_create(&threads[i], NULL, run_errand, &errands[i]);
    }
    for (int32_t i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
}

static atomic_int pool_calls;

static convoy_context *pooled_context(int threads)
{
    convoy_context *context = context_with((convoy_context_options){
        .threads = threads, .parallel_for = spawn_threads, .pool = &pool_calls});
    context->machine.cpu.node_cores = threads;
    return context;
}

/* Runs a plan on the layer's inputs with buffers of its own, and compares with the layer's y. */
static bool gives_same_bits(const layer *l, const convoy_plan *plan)
{
    const size_t bytes = cvy_tensor_bytes(&plan->core.given, CVY_Y);
    convoy_run_args args = l->binding.args;
    args.workspace_bytes = plan->entry.workspace_bytes;
    args.workspace = malloc(args.workspace_bytes + 1);
    args.y = malloc(bytes);
    const bool same = convoy_run(plan, &args) == CONVOY_OK &&
                      memcmp(args.y, cvy_trial_output(l->trial), bytes) == 0;
    free(args.workspace);
    free(args.y);
    return same;
}

typedef struct {
    convoy_context *context;
    layer layers[LAYERS];
} network;

static network open_network(convoy_context *context)
{
    network n = {.context = context};
    for (int i = 0; i < LAYERS; i++) {
        const convoy_problem problem = problem_of(layers[i]);
        n.layers[i] = open_layer(context, &problem, (convoy_plan_options){0});
        judge_layer(&n.layers[i]);
    }
    return n;
}

static void close_network(network *n)
{
    for (int i = 0; i < LAYERS; i++)
        close_layer(&n->layers[i]);
    convoy_context_destroy(n->context);
}

/* With the network's own plans, and with new ones from `context`. */
static bool network_repeats(const network *n, convoy_context *context)
{
    bool same = true;
    for (const layer *l = n->layers; l < n->layers + LAYERS; l++) {
        convoy_plan *plan = NULL;
        same = same && (context != n->context || gives_same_bits(l, l->plan)) &&
               convoy_plan_create(context, &l->plan->core.given, NULL, &plan) == CONVOY_OK &&
               gives_same_bits(l, plan);
        convoy_plan_destroy(plan);
    }
    return same;
}

static void *be_a_caller(void *argument)
{
    const network *n = argument;
    convoy_problem problem = {.size = sizeof problem};
    const bool own_message = convoy_problem_parse("x=1x1x1", &problem) != CONVOY_OK &&
                             strstr(convoy_last_error(), "needs w=");
    return own_message && network_repeats(n, n->context) ? argument : NULL;
}

static void callers_share_a_context_and_its_plans(void **state)
{
    (void)state;
    network n = open_network(pooled_context(THREADS));
    pthread_t callers[CALLERS];
    pool_calls = 0;
    for (int i = 0; i < CALLERS; i++)
        assert_int_equal(pthread_create(&callers[i], NULL, be_a_caller, &n), 0);
    for (int i = 0; i < CALLERS; i++) {
        void *result;
        pthread_join(callers[i], &result);
        assert_non_null(result);
    }
    assert_true(pool_calls >= 2 * CALLERS * LAYERS);
    assert_string_equal(convoy_last_error(), "");
    close_network(&n);
}

static void workers_round_as_the_caller_does(void **state)
{
    (void)state;
    network n = open_network(pooled_context(1));
    convoy_context *wide = pooled_context(THREADS);
    cvy_reason why;
    fesetround(FE_UPWARD);
    for (layer *l = n.layers; l < n.layers + LAYERS; l++) {
        assert_succeeds(convoy_run(l->plan, &l->binding.args));
        assert_ok(cvy_trial_fetch(l->trial, &why), &why);
    }
    const bool same = network_repeats(&n, wide);
    const int mode = fegetround();
    fesetround(FE_TONEAREST);
    assert_true(same);
    assert_int_equal(mode, FE_UPWARD);
    convoy_context_destroy(wide);
    close_network(&n);
}

static void affinity_and_locale_stay_as_they_were(void **state)
{
    (void)state;
    cpu_set_t before, after;
    const locale_t callers = newlocale(LC_ALL_MASK, "C.UTF-8", (locale_t)0);
    assert_non_null(callers);
    uselocale(callers);
    sched_getaffinity(0, sizeof before, &before);
    network n = open_network(pooled_context(THREADS));
    close_network(&n);
    sched_getaffinity(0, sizeof after, &after);
    assert_true(CPU_EQUAL(&before, &after));
    assert_ptr_equal(uselocale(LC_GLOBAL_LOCALE), callers);
    freelocale(callers);
}

static void calls_work_inside_an_openmp_region(void **state)
{
    (void)state;
#ifdef _OPENMP
    network n = open_network(context_with((convoy_context_options){.threads = THREADS}));
    int repeated = 0;
#pragma omp parallel for num_threads(CALLERS) reduction(+ : repeated)
    for (int i = 0; i < CALLERS; i++)
        repeated += network_repeats(&n, n.context);
    assert_int_equal(repeated, CALLERS);
    close_network(&n);
#else
    print_message("skipped: built without OpenMP\n");
    skip();
#endif
}

static void a_forked_child_runs_on_one_thread(void **state)
{
    (void)state;
    network n = open_network(context_with((convoy_context_options){.threads = THREADS}));
    const pid_t child = fork();
    if (child == 0) {
        alarm(60);
        _exit(!network_repeats(&n, context_with((convoy_context_options){.threads = 1})));
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    close_network(&n);
}

/* Regions of ten tasks of 100 us, after which the caller waits so long. Gives the workers allowed.
 */
static int after_regions(cvy_crowding *crowding, double *now, int count, double wait)
{
    for (int i = 0; i < count && cvy_uncrowded_workers(crowding, 2, *now) == 2; i++) {
        const cvy_region_times region = {2, 10, 5, *now, *now + 500e-6, *now + 500e-6 + wait};
        cvy_note_region(crowding, &region);
        *now = region.end;
    }
    return cvy_uncrowded_workers(crowding, 2, *now);
}

static void a_thread_that_keeps_the_others_waiting_is_rested(void **state)
{
    cvy_crowding crowding = {0};
    double now = 100;
    (void)state;
    for (int i = 0; i < 10; i++) {
        assert_int_equal(after_regions(&crowding, &now, 100, 90e-6), 2);
        assert_int_equal(after_regions(&crowding, &now, 1, 4e-3), 2);
    }
    assert_int_equal(after_regions(&crowding, &now, 3, 4e-3), 1);
    assert_int_equal(cvy_uncrowded_workers(&crowding, 2, now + 1), 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_thread_that_keeps_the_others_waiting_is_rested),
        cmocka_unit_test(callers_share_a_context_and_its_plans),
        cmocka_unit_test(workers_round_as_the_caller_does),
        cmocka_unit_test(affinity_and_locale_stay_as_they_were),
        cmocka_unit_test(calls_work_inside_an_openmp_region),
        cmocka_unit_test(a_forked_child_runs_on_one_thread),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
