/* A theory of how some y was computed: the reference, with departures. */
#ifndef CVY_CHECK_DIAGNOSIS_THEORY_H
#define CVY_CHECK_DIAGNOSIS_THEORY_H

#include "check/diagnosis/rounding.h"
#include "ref/reference.h"

typedef enum cvy_grouping {
    CVY_GROUPS_AS_STATED,
    CVY_GROUPS_DEAL_OUTPUTS, /* output k belongs to group k mod groups */
    CVY_GROUPS_DEAL_INPUTS,
    CVY_GROUPS_DEAL_BOTH,
    CVY_GROUPS_ALL_FIRST, /* every filter reads the first group's inputs */
    CVY_GROUPS_REVERSED,
    CVY_GROUPS_NEXT,
    CVY_GROUPS_PREVIOUS,
    CVY_GROUPS_SHUFFLED,   /* the right outputs, one from each group in turn */
    CVY_GROUPS_UNSHUFFLED, /* the inverse of that */
    /* Each group is split into `parts`, whose filters are: */
    CVY_GROUPS_SPLIT_DIAGONAL, /* the stated weights of those channels */
    CVY_GROUPS_SPLIT_LEADING,  /* the first of the stated filter's channels */
    CVY_GROUPS_SPLIT_PACKED    /* w's bytes read as narrower filters */
} cvy_grouping;

typedef enum cvy_term_use {
    CVY_TERM_AS_STATED,
    CVY_TERM_MISSING,
    CVY_TERM_DOUBLED,
    CVY_TERM_LATE,  /* after the activation */
    CVY_TERM_SCALED /* multiplied by the scale, which for the scale itself is its square */
} cvy_term_use;

/* Running sums kept in 16 bits. */
typedef struct cvy_accumulator {
    cvy_width width; /* CVY_AS_F32: sums are exact */
    bool taps_innermost;
    int64_t block;      /* terms that are added exactly first; 0: the whole inner loop */
    bool rounds_blocks; /* and rounded, before they join the sum */
} cvy_accumulator;

typedef struct cvy_arithmetic {
    cvy_width operands;
    cvy_rounding rounding;
    bool spares_x, spares_w;
    cvy_accumulator accumulator;
} cvy_arithmetic;

typedef enum cvy_ordered {
    CVY_ORDER_AS_STATED,
    CVY_ORDER_OF_X,
    CVY_ORDER_OF_Y,
    CVY_ORDER_OF_FILTERS /* as of y, but with the epilogue's terms left in place */
} cvy_ordered;

typedef struct cvy_theory {
    cvy_reference reference; /* with other strides, padding, dilation or activation */
    /* By role. If it has axes, the tensor was converted to or from this layout, but computed with
     * as stated. */
    cvy_view converted[CVY_Y + 1];
    unsigned flipped_axes;
    cvy_grouping grouping;
    int64_t parts;
    cvy_ordered ordered;
    const int64_t *order; /* the channel that stands in each place; NULL: they are reversed */
    double padding_value; /* of a convolution, in place of zero */
    bool padding_is_data; /* a pooling takes zeros for whatever its window lacks */
    cvy_term_use scale, bias, residual;
    const double *factors, *offsets; /* on each channel's sum; either may be NULL */
    double doubt;                    /* of those, as a share of an output's size */
    bool activates_twice;
    cvy_arithmetic arithmetic;
} cvy_theory;

cvy_exact cvy_theory_at(const cvy_theory *theory, const cvy_point *output);

/* The element of y that the theory takes for that output. */
double cvy_theory_output(const cvy_theory *theory, const void *y, const cvy_point *output);

#endif
