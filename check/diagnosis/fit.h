/* Departures whose particulars cannot be listed, and so are fitted to y. */
#ifndef CVY_CHECK_DIAGNOSIS_FIT_H
#define CVY_CHECK_DIAGNOSIS_FIT_H

#include "check/diagnosis/search.h"

enum { CVY_MAX_FITTED = 2 }; /* departures that one fitter adds */

typedef struct cvy_fitting {
    const cvy_evidence *e; /* e->spare holds the readings under `theory` */
    cvy_theory theory;     /* to which the departures are added */
    cvy_width stored;      /* of y */
    /* Room for a number for each channel of x or y. Fitted departures point into it. */
    double *factors, *offsets;
    int64_t *order;
    cvy_choice found; /* a suspicion, to be confirmed on all the evidence */
} cvy_fitting;

/* Each adds to f->found what it finds. It fails only for lack of memory. */
typedef convoy_status cvy_fitter(cvy_fitting *f, cvy_reason *why);

cvy_fitter cvy_fit_padding_value, cvy_fit_slope, cvy_fit_channel_terms;
cvy_fitter cvy_fit_output_order, cvy_fit_input_order;

/* The argument for which the activation gives this, or NaN where that is lost or ill-determined. */
double cvy_implied_argument(const convoy_problem *p, double got);

/* The index-th of a channel's outputs, in an order that spreads over images and positions. It
 * visits each once. */
cvy_point cvy_scattered_output(const cvy_view *y, int64_t k, int64_t index);

/* The first few in that order whose argument y implies. It gives their number. */
int cvy_find_unclipped(const cvy_fitting *f, int64_t k, cvy_point *points, int most);

#endif
