/* The roofline plot of a profile. */
#ifndef CVY_FORMATS_ROOFLINE_H
#define CVY_FORMATS_ROOFLINE_H

#include "formats/profile.h"

/* An svg element, styled by the page through the classes grid, roof, ours and vendor. */
void cvy_write_roofline(FILE *out, const cvy_profile *profile);

#endif
