/* Sends a problem through every variant of every solver, in fenced buffers.
 *
 * The environment sizes the tests that use it:
 *     CONVOY_TEST_PROBLEMS  how many random problems
 *     CONVOY_TEST_SEED      which
 *     CONVOY_TEST_DRAW      plain, fused, dx, dw or quantized: only such problems
 *     CONVOY_TEST_SOLVER    only solvers whose name starts so
 *     CONVOY_TEST_VARIANTS  at most this many of a solver's variants for each problem; 0 for all
 *     CONVOY_TEST_GPU       plan as for this described card, and run on the real one
 *     CONVOY_TEST_VERBOSE   print each variant before it runs, to find one that crashes */
#ifndef CVY_TESTS_SWEEP_H
#define CVY_TESTS_SWEEP_H

#include "check/generate.h"
#include "tests/fence.h"

int64_t sweep_setting(const char *name, int64_t usual);

/* A random problem of any kind, or of the one that the environment names. */
convoy_problem sweep_draw(uint64_t seed, int64_t index);

typedef struct sweep_target {
    const char *name;
    convoy_device device;
    convoy_isa isa;
} sweep_target;

/* Each instruction set and the GPU. A NULL name ends the list. */
extern const sweep_target sweep_targets[];

/* Skips the test, saying why, where the machine lacks the target. */
convoy_context *sweep_open(const sweep_target *target);
convoy_context *sweep_open_cpu(convoy_isa isa);
convoy_context *sweep_open_gpu(void);

enum { SWEEP_MOST_SOLVERS = 64, SWEEP_MOST_KINDS = 512 };

/* The variants whose names differ only in their numbers, and what became of them. */
typedef struct sweep_kind {
    char name[CONVOY_SOLVER_NAME_SIZE];
    int64_t checked, declined; /* the latter in prepare() */
} sweep_kind;

typedef struct sweep {
    const convoy_context *context;
    cvy_trial_options data;
    fence_place place;
    /* Gives false, and the reason, for a fault. The default is sweep_judge(). */
    bool (*check)(struct sweep *s, cvy_trial *trial, cvy_binding *binding, cvy_reason *why);
    const char *solver;    /* only those whose name starts so; NULL for the environment's */
    int64_t most_variants; /* of a solver for one problem; 0 for all */
    bool quiet;
    int64_t checked, faults;
    const cvy_solver *reached[SWEEP_MOST_SOLVERS];
    sweep_kind offered[SWEEP_MOST_KINDS];
} sweep;

/* Runs the binding, and holds y against the reference. */
bool sweep_judge(sweep *s, cvy_trial *trial, cvy_binding *binding, cvy_reason *why);

/* Runs the binding, and compares the digest of what it writes. */
bool sweep_gives_digest(cvy_trial *trial, cvy_binding *binding, uint64_t digest, cvy_reason *why);

/* The same for a plan's variant on a pool's threads, which it forces, since the planner leaves
 * small problems to one. */
bool sweep_same_bits_on(const cvy_pool *pool, cvy_trial *trial, const convoy_plan *single,
                        uint64_t digest, cvy_reason *why);

/* Prints and counts each fault. So is a problem that no solver takes, if it is within
 * the capabilities of one. */
void sweep_problem(sweep *s, const convoy_problem *normal);

bool sweep_reached(const sweep *s, const cvy_solver *solver);

/* Lists the kinds of variant that were offered but never checked, or that declined in prepare().
 * Fails the test after any fault, or where nothing was checked. */
void sweep_conclude(const sweep *s);

/* A whole test: each layer on the GPU, in `modes_each` of a cycle of types, layouts and maths. */
void sweep_gpu_layers(const char *const *layers, int count, int modes_each, int most_variants);

#endif
