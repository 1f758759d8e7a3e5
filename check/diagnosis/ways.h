/* The values of a departure's `how`, for the causes that have no such type in a theory. */
#ifndef CVY_CHECK_DIAGNOSIS_WAYS_H
#define CVY_CHECK_DIAGNOSIS_WAYS_H

enum { PAD_SHIFTED, PAD_MODE, PAD_CONSTANT, PAD_OTHER_DIVISOR, PAD_IS_DATA };
enum { DILATION_ALONE, DILATION_AND_PAD };
enum { LAYOUT_ALONE, LAYOUT_WITH_RESIDUAL, LAYOUT_CONVERTED };
enum { ACT_OTHER, ACT_SLOPE, ACT_TWICE };

#endif
