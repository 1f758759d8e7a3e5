/* Joins claimed units into groups that can each run as one call. */
#ifndef CVY_ORT_PARTITION_H
#define CVY_ORT_PARTITION_H

#include "plugins/onnxruntime/unit.h"

/* No path leaves a group and comes back to it, also by way of other groups. */
typedef struct cvy_ort_groups {
    int *first; /* for each node, the first node of its group. One that is not claimed is alone */
    int *next;  /* for each node, the next of its group in the model's order, or -1 */
} cvy_ort_groups;

/* Free the groups even if this fails. */
OrtStatus *cvy_ort_partition(const cvy_ort_translation *t, cvy_ort_groups *groups);
void cvy_ort_groups_free(cvy_ort_groups *groups);

#endif
