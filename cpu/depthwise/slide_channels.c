/* The sliding microkernels whose lanes are channels. */
#define SLIDE_LANES CVY_LANES_CHANNELS
#include "cpu/depthwise/slide_kernel.h"

cvy_slide_kernel cvy_slide_channels_kernel(const cvy_slide *s)
{
    return choose_kernel(s);
}
