/* The methods by which the direct solver could compute a problem. */
#ifndef CVY_CPU_DIRECT_METHODS_H
#define CVY_CPU_DIRECT_METHODS_H

#include "cpu/direct/scheme.h"

enum { CVY_MOST_PACKINGS = 5 }; /* of a 1x1 layer */

typedef struct cvy_method_listener {
    bool (*admits)(struct cvy_method_listener *listener, const cvy_packing *packing);
    /* Called for each method whose packing was admitted, with its estimate. */
    void (*take)(struct cvy_method_listener *listener, const cvy_method *method, double seconds);
} cvy_method_listener;

/* Where the request has a weight format, every packing that any size of input could have chosen is
 * proposed. The listener decides which of them that format stands for. */
void cvy_list_methods(const cvy_request *request, cvy_method_listener *listener);

/* What a prologue and statistics add to a method's time and to the shared workspace. */
typedef struct cvy_fusion_cost {
    double seconds;
    size_t workspace_bytes;
} cvy_fusion_cost;

cvy_fusion_cost cvy_direct_fusion_cost(const cvy_request *request, const cvy_method *method);

uint64_t cvy_packing_format(const cvy_problem *p, const cvy_packing *packing);

#endif
