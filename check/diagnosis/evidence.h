/* Someone's y at chosen outputs, read against an account of how it came about. */
#ifndef CVY_CHECK_DIAGNOSIS_EVIDENCE_H
#define CVY_CHECK_DIAGNOSIS_EVIDENCE_H

#include "check/diagnosis/theory.h"
#include "ref/bound.h"

/* A theory, and the rounding that it admits to without recomputing it. */
typedef struct cvy_account {
    cvy_theory theory;
    cvy_width stored; /* of results on their way out */
    bool transform;
    double noise; /* as a share of each output's `size` */
    /* What spreads to an output, as a share of its `nearby`; but never over `most_spread`. */
    double spread, most_spread;
} cvy_account;

typedef enum cvy_state { CVY_RIGHT, CVY_WRONG, CVY_NAN_SPREAD, CVY_NAN_LOST } cvy_state;

/* One output. All quantities are in y's units. */
typedef struct cvy_reading {
    cvy_state state;
    bool telling;    /* false where any theory would agree, as on a zero after ReLU */
    bool overflowed; /* `got` is wrong in a way that an overflow of fp32 on the way could give */
    double got, value, bound, error_over_bound;
    double effect, norm; /* of the sum: its value, and S2 */
    double size;         /* of its partial sums, roughly */
    double nearby;       /* S2 if every input were the largest near the output */
    double sum_error;    /* the rms error of a direct fp32 sum, before the activation */
    double fp32_error;   /* the rms error of a direct fp32 sum and epilogue */
    double usual_error;  /* also with the rounding of 16-bit results */
    double most_error;   /* also with what tensor cores and the stated math may add */
    double store_error;  /* the most that rounding the result to 16 bits adds */
    float sum, implied;  /* the theory's sum, and the one that would give `got`, or NaN */
} cvy_reading;

typedef struct cvy_evidence {
    cvy_reference stated;
    const void *y;
    cvy_data_facts facts;
    cvy_nearby nearby; /* within the reach of a tile */
    const cvy_pool *pool;
    int64_t budget; /* products for one pass over the points */
    /* The first `drawn` are in random order. The rest are suspects, which no statistic counts. */
    cvy_point *points;
    int64_t drawn, count;
    /* Room for `count` of each. */
    cvy_reading *readings, *spare;
    double *numbers;
} cvy_evidence;

cvy_account cvy_stated_account(const cvy_evidence *e);

static inline double cvy_spread_to(const cvy_account *a, const cvy_reading *r)
{
    return fmin(a->spread * r->nearby, a->most_spread);
}

cvy_reading cvy_read_one(const cvy_evidence *e, const cvy_account *a, const cvy_point *point);

/* Reads the first `count` points. */
void cvy_read(const cvy_evidence *e, const cvy_account *a, int64_t count, cvy_reading *readings);

/* Statistics leave out gross errors, so that a local fault does not hide the precision. */
typedef struct cvy_summary {
    int64_t telling, wrong, overflowed, spread, lost;
    int64_t worst;
    int64_t usable, kept;
    double cut; /* the largest error / usual_error that is kept */
    /* Of the kept errors: */
    double rms, rms_norm, rms_fp32;
    double over_usual, over_most;
} cvy_summary;

cvy_summary cvy_summarise(const cvy_evidence *e, const cvy_reading *readings, int64_t count);

bool cvy_is_kept(const cvy_summary *s, const cvy_reading *r);

/* No output is wrong, NaNs apart, and the errors as a whole are not too large. */
bool cvy_fits(const cvy_summary *s);

/* Sorts the numbers. */
double cvy_quantile(double *numbers, int64_t count, double share);

#endif
