/* Finds the precision in which a theory was carried out. */
#ifndef CVY_CHECK_DIAGNOSIS_PRECISION_H
#define CVY_CHECK_DIAGNOSIS_PRECISION_H

#include "check/diagnosis/evidence.h"

/* The outputs that are right only as a transform's, and the worst of them. */
typedef struct cvy_spreading {
    int64_t outputs;
    cvy_point worst;
    double error, direct_bound;
} cvy_spreading;

/* An account, with how well it does. e->readings are those of the latest one. */
typedef struct cvy_inquiry {
    cvy_account account;
    cvy_summary summary;
    bool ties_unknown;     /* the data cannot tell ties to even from ties away */
    bool could_be_f16;     /* nor TF32 from f16 */
    cvy_width narrow_sums; /* also where the order of the sum was not found */
    int64_t tile;          /* the period of a transform's errors, or 0 */
    bool coarse_transform; /* its error is beyond what `math` admits */
    cvy_spreading spreading;
} cvy_inquiry;

/* Reads every point under the inquiry's account, and summarises. */
void cvy_reread(const cvy_evidence *e, cvy_inquiry *q);

/* Replaces q by an inquiry that admits more error, if that accounts for most of what is wrong. */
void cvy_adopt_if_better(const cvy_evidence *e, cvy_inquiry *q, cvy_inquiry *other);

/* Adds rounded operands, 16-bit results and 16-bit sums where recomputing confirms them. */
void cvy_find_precision(const cvy_evidence *e, cvy_inquiry *q);

/* Adds 16-bit sums in an unknown order, where the errors have the size that recomputing gives, and
 * rounded inputs are ruled out. */
void cvy_find_unordered_sums(const cvy_evidence *e, cvy_inquiry *q);

#endif
