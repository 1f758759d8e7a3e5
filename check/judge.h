/* Holds an output tensor against the reference. */
#ifndef CVY_CHECK_JUDGE_H
#define CVY_CHECK_JUDGE_H

#include "check/sample.h"
#include "check/scan.h"
#include "ref/bound.h"

typedef struct cvy_verdict {
    bool ok;
    double error_over_bound; /* of the worst element; infinite for a wrong NaN */
    cvy_reason finding;      /* unless ok: what is wrong and where, on one line */
    int64_t judged, wrong, lost_nans;
    cvy_point worst;
    double got, expected, bound; /* of the worst element */
    cvy_point low, high;         /* the box around the wrong elements */
} cvy_verdict;

/* y is on the host, and was poisoned before the run. Beyond the sample, all of it is scanned for
 * elements that finite inputs left NaN, and for gaps that were written. */
cvy_verdict cvy_judge(const cvy_reference *r, const cvy_sample *sample,
                      const cvy_tolerance *tolerance, const void *y, const cvy_pool *pool);

/* Fails the verdict if a view's gaps are no longer poison. */
void cvy_judge_gaps(const cvy_host_tensor *y, const cvy_pool *pool, cvy_verdict *v);

/* Grows a box to hold a point, or starts it there. */
void cvy_box_include(cvy_point *low, cvy_point *high, const cvy_point *point, bool first);

typedef struct cvy_point_text {
    char text[128];
} cvy_point_text;

/* The letter of axis d in an output of `dims` axes. */
static inline char cvy_axis_name(int dims, int d)
{
    return "nkdhw"[d < 2 ? d : d + CONVOY_MAX_DIMS - dims];
}

/* Such as "n=0 k=3..7 h=0 w=12". */
cvy_point_text cvy_box_text(int rank, const cvy_point *low, const cvy_point *high);

#endif
