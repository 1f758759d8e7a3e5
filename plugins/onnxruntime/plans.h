/* A part's plans, one for each set of input shapes that it has met lately. */
#ifndef CVY_ORT_PLANS_H
#define CVY_ORT_PLANS_H

#include "plugins/onnxruntime/part.h"

struct cvy_ort_plan {
    cvy_ort_plan *next; /* less recently used */
    int holders;        /* the part, and each run that is using it */
    convoy_graph_plan *plan;
    convoy_graph_details details;
    cvy_ort_shape shapes[]; /* of the inputs, then of the outputs */
};

convoy_status cvy_ort_plan_first(cvy_ort_part *part);
void cvy_ort_plans_free(cvy_ort_part *part);

/* Finds or makes the plan for these shapes of the inputs. Threads may call both at once. */
OrtStatus *cvy_ort_plan_hold(cvy_ort_part *part, const cvy_ort_shape *inputs, cvy_ort_plan **plan);
void cvy_ort_plan_release(cvy_ort_part *part, cvy_ort_plan *plan);

#endif
