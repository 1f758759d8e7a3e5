/* The kinds of data in which some inputs are far larger than others, or are exact. */
#ifndef CVY_CHECK_UNEVEN_H
#define CVY_CHECK_UNEVEN_H

#include "check/data.h"
#include "check/random.h"

/* Turns normal data (positive data for CVY_DATA_HDR) into a kind from CVY_DATA_EVEN_KINDS on. It
 * plants the places where x changes in size, and leaves the facts' peaks to the caller. */
void cvy_make_uneven(cvy_data *data, const cvy_reference *r, cvy_data_kind kind,
                     cvy_random *random);

#endif
