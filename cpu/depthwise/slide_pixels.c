/* The sliding microkernels whose lanes are pixels. */
#define SLIDE_LANES CVY_LANES_PIXELS
#include "cpu/depthwise/slide_kernel.h"

cvy_slide_kernel cvy_slide_pixels_kernel(const cvy_slide *s)
{
    return choose_kernel(s);
}
