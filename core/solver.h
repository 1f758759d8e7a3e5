/* The contract between the planner and an algorithm. */
#ifndef CVY_CORE_SOLVER_H
#define CVY_CORE_SOLVER_H

#include "core/capabilities.h"
#include "core/device.h"
#include "core/machine.h"

typedef struct cvy_solver cvy_solver;

/* How a candidate rounds, which sets the bound that the reference holds it to. All zero is a sum
 * of exact products in IEEE fp32, in any order. */
typedef struct cvy_accuracy {
    bool tf32;         /* inputs are rounded or truncated to TF32 */
    bool split;        /* each product is three products of high and low parts */
    bool tensor_cores; /* running sums are truncated, not rounded */
    bool flushes;      /* subnormal inputs, products and sums count as zero */
    /* Winograd or FFT: the error is up to `gain` times a direct sum's. 0 without a transform.
     * With `gain` or `split`, an error may follow the largest input in the output's window. */
    float gain;
    /* A vendor's transform also follows the inputs this far beyond the window on each side. */
    int64_t reach[CVY_AXES];
    float unstated_gain; /* a vendor may use an FFT without saying so: its gain, or 0 */
    bool narrow_steps;   /* a vendor may round to the tensor's type between epilogue steps */
    bool swallows_nan;   /* a vendor's activation or max pooling may lose a NaN */
    /* A long sum is taken in chunks of at most this many terms, whose sums are then added in IEEE
     * fp32. 0 for one chain. */
    int64_t chunk;
    bool varies; /* a vendor's bits may differ from run to run */
    /* The planner sets this for a vendor. Only then do `reach` and spread NaNs count, and sums of
     * zeros and of integers need not be exact. docs/accuracy.md has the rules. */
    bool foreign;
} cvy_accuracy;

/* How many candidates to list. */
typedef enum cvy_breadth {
    CVY_LIKELY,     /* those that the estimate could choose: this must take microseconds */
    CVY_CONTENDERS, /* those worth timing */
    CVY_EVERY       /* all that a test or an audit should reach */
} cvy_breadth;

typedef struct cvy_request {
    const cvy_problem *problem;  /* never an empty batch */
    const convoy_problem *given; /* in normal form; for the reference and the vendors */
    const cvy_machine *machine;
    const cvy_device *device; /* NULL when planning for a GPU that is only described */
    cvy_breadth breadth;
    /* The planner drops candidates that break these two. A solver that prunes its list must keep
     * its best candidate that meets them, and serve each of its formats at every input size. */
    uint64_t weight_format; /* 0: any */
    size_t workspace_cap;   /* SIZE_MAX: none */
    /* The planner then chooses for a batch of 1 and prepares that candidate's variant for the
     * real batch, where it must sum each output in the same order. */
    bool batch_invariant;
    /* About what the planner adds to a CPU's estimates for each byte of transformed weights. A
     * solver that prunes its list must count it too. */
    double packing_seconds;
    /* Unless NULL, the caller asks for this variant, or for those that start so. A solver that
     * prunes by estimates offers a variant that is named in whole, and may leave out the others. */
    const char *variant;
} cvy_request;

enum { CVY_VARIANT_SIZE = 96, CVY_CHOICE_WORDS = 12 };

/* One way for a solver to compute a problem. Nothing in it depends on the thread count, except
 * for a vendor. */
typedef struct cvy_candidate {
    const cvy_solver *solver;       /* the planner sets this */
    char variant[CVY_VARIANT_SIZE]; /* stable, unique within the solver, no spaces; may be empty */
    double seconds;                 /* on a CPU, for one thread */
    size_t workspace_bytes;         /* shared by all workers */
    size_t worker_bytes;            /* CPU only: scratch for each worker */
    size_t packed_bytes;
    uint64_t weight_format; /* cvy_weight_format(), or 0 for a pooling */
    cvy_accuracy accuracy;
    bool faulty; /* a vendor's, and known to be wrong: it runs only by its whole name */
    /* Its instructions have been tested only through a model: it runs only by its variant. */
    bool untried;
    int64_t choice[CVY_CHOICE_WORDS]; /* the solver's own note to prepare() */
} cvy_candidate;

typedef struct cvy_offers {
    void (*take)(struct cvy_offers *offers, const cvy_candidate *candidate);
} cvy_offers;

static inline void cvy_offer(cvy_offers *offers, const cvy_candidate *candidate)
{
    offers->take(offers, candidate);
}

typedef struct cvy_plan {
    cvy_problem problem;
    convoy_problem given;
    const cvy_machine *machine;
    const cvy_device *device; /* NULL for a described GPU: such a plan is described, never run */
    cvy_candidate candidate;
    int workers; /* CPU: threads to divide the work among; the planner weighs work and cap */
    void *state; /* the solver's */
} cvy_plan;

/* Lets `convoy explain --measure` split the time of a CPU plan, which it runs on one thread. */
typedef enum cvy_step { CVY_STAGING, CVY_MULTIPLYING, CVY_FINISHING, CVY_STEPS } cvy_step;

typedef struct cvy_observer {
    void (*enter)(struct cvy_observer *observer, cvy_step step);
} cvy_observer;

/* What the problem lacks is NULL. Tensors have only element
 * alignment, packed weights CONVOY_PACKED_ALIGNMENT, and the workspace 256 bytes. */
typedef struct cvy_args {
    const void *x, *packed, *residual;
    const float *scale, *bias, *slope, *pre_scale, *pre_bias;
    void *y, *workspace, *stream;
    float *statistics;
    const void *dy;
    void *dx, *dw;
    float *dbias;
    const int32_t *sum_bias;
    const void *x_zero;     /* NULL where the problem's holds */
    cvy_observer *observer; /* NULL but for that measurement */
} cvy_args;

/* A CPU solver calls this where a step begins, at most every microsecond or so. */
static inline void cvy_enter(const cvy_args *args, cvy_step step)
{
    if (args->observer)
        args->observer->enter(args->observer, step);
}

/* A worker's own worker_bytes of the workspace, aligned to 256 bytes. They follow the shared part.
 */
enum { CVY_WORKSPACE_ALIGNMENT = 256 };

static inline size_t cvy_workspace_round(size_t bytes)
{
    return (bytes + CVY_WORKSPACE_ALIGNMENT - 1) & ~(size_t)(CVY_WORKSPACE_ALIGNMENT - 1);
}

static inline void *cvy_worker_scratch(const cvy_plan *plan, const cvy_args *args, int worker)
{
    return (char *)args->workspace + cvy_workspace_round(plan->candidate.workspace_bytes) +
           (size_t)worker * cvy_workspace_round(plan->candidate.worker_bytes);
}

/* One launch on a GPU. */
typedef struct cvy_kernel_use {
    char name[128];
    int64_t blocks;
    int threads, registers, shared_bytes;
    bool converts_layout; /* and does nothing else */
} cvy_kernel_use;

enum { CVY_MAX_KERNEL_USES = 16 };

/* What `convoy explain` shows of a plan. */
typedef struct cvy_description {
    char tiles[256]; /* for people */
    int kernel_count;
    cvy_kernel_use kernels[CVY_MAX_KERNEL_USES];
} cvy_description;

struct cvy_solver {
    const char *name;
    convoy_device device;
    bool vendor;
    bool named_only; /* the planner takes it only when it is asked for, and never as a child */
    cvy_capabilities capabilities; /* list() sees no problem beyond them */
    /* Offers at least one candidate, or declines with a reason that quotes the offending value.
     * Our own solvers allocate nothing here. */
    bool (*list)(const cvy_request *request, cvy_offers *offers, cvy_reason *why);
    /* Sets plan->state, and cleans up after a failure. A vendor may correct the candidate's sizes
     * here, or return CONVOY_ERROR_DECLINED to have the planner take the next best. May be NULL. */
    convoy_status (*prepare)(cvy_plan *plan, cvy_reason *why);
    /* Writes all packed_bytes. w and packed lie on the plan's device. NULL for a pooling. */
    convoy_status (*pack)(const cvy_plan *plan, const void *w, void *packed, void *stream,
                          cvy_reason *why);
    /* Allocates nothing, and touches no byte outside the tensors. */
    convoy_status (*run)(const cvy_plan *plan, const cvy_args *args, cvy_reason *why);
    /* Fills in a zeroed description. May be NULL. */
    void (*describe)(const cvy_plan *plan, cvy_description *description);
    /* Measures the share of a run's time, from 0 to 1, that goes to converting layout and nothing
     * else. It may leave y wrong. NULL for a solver that never converts a whole tensor. */
    convoy_status (*conversion_share)(const cvy_plan *plan, const cvy_args *args, double *share,
                                      cvy_reason *why);
    /* NULL where plan->state is one block from malloc. */
    void (*release)(cvy_plan *plan);
};

#endif
