/* Computes some regions of y by direct sums, for a solver that has left them out. However y is cut
 * into regions, each output gets the bits that a run of the whole problem would give it. */
#ifndef CVY_CPU_DIRECT_REGIONS_H
#define CVY_CPU_DIRECT_REGIONS_H

#include "cpu/direct/scheme.h"

/* These follow the spatial axes and CVY_N. Panels count the output channels of a group. */
enum { CVY_REGION_GROUP = CVY_BOX_AXES, CVY_REGION_PANEL, CVY_REGION_AXES };

typedef struct cvy_region {
    int64_t first[CVY_REGION_AXES], end[CVY_REGION_AXES];
} cvy_region;

enum { CVY_MOST_REGIONS = 96 };

/* One worker's regions, which wait so that neighbours can merge and share a pass over the weights.
 */
typedef struct cvy_region_queue {
    const cvy_plan *plan;
    const cvy_method *method; /* not stacked */
    cvy_args args;            /* with the method's packed weights */
    char *scratch;            /* in use only during the last two calls below */
    int count;
    cvy_region regions[CVY_MOST_REGIONS];
} cvy_region_queue;

void cvy_begin_regions(cvy_region_queue *queue, const cvy_plan *plan, const cvy_method *method,
                       cvy_args args, char *scratch);

/* Regions have pixels, and do not overlap. A full queue is flushed. */
void cvy_queue_region(cvy_region_queue *queue, cvy_region region);
void cvy_flush_regions(cvy_region_queue *queue);

#endif
