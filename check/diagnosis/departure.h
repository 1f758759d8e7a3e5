/* Ways of computing another function than the stated one. */
#ifndef CVY_CHECK_DIAGNOSIS_DEPARTURE_H
#define CVY_CHECK_DIAGNOSIS_DEPARTURE_H

#include "check/diagnosis/cause.h"
#include "check/diagnosis/theory.h"
#include "core/error.h"

/* At most one departure of a cause applies at a time. */
typedef struct cvy_departure {
    cvy_cause cause;
    int how;                        /* which of that cause's ways */
    int64_t value[CONVOY_MAX_DIMS]; /* for each axis */
    double number;                  /* a slope, a padding value, or the doubt of `terms` */
    const double *terms;            /* fitted to each channel */
    const int64_t *order;           /* as a theory has it */
    bool rare;                      /* is tried alone, or once something else has been found */
    char text[128];                 /* such as "the bias is missing" */
} cvy_departure;

enum { CVY_MAX_DEPARTURES = 768 };

/* Lists those that could matter to a problem, the likeliest first, and returns how many. */
int cvy_list_departures(const cvy_reference *stated, cvy_departure list[CVY_MAX_DEPARTURES]);

/* Departures with particulars of any value. `order` must outlive its departure. */
cvy_departure cvy_constant_padding(double value);
cvy_departure cvy_leaky_slope(double slope);
cvy_departure cvy_channel_order(cvy_ordered which, const int64_t *order, int64_t channels);

void cvy_word_departure(cvy_departure *departure, const char *format, ...) CVY_PRINTF(2);

bool cvy_is_layout(const cvy_departure *departure);

/* A layout departure in which the tensor was converted, and not merely read in another order. */
bool cvy_is_conversion(const cvy_departure *departure);

void cvy_depart(cvy_theory *theory, const cvy_departure *departure);

#endif
