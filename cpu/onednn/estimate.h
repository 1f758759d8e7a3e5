/* How long oneDNN takes, from its efficiency on each kind of layer. */
#ifndef CVY_CPU_ONEDNN_ESTIMATE_H
#define CVY_CPU_ONEDNN_ESTIMATE_H

#include "cpu/onednn/pipeline.h"

/* Whether the pipeline runs code of oneDNN's that is tens or hundreds of times slower. */
bool cvy_dnnl_is_last_resort(const cvy_dnnl_pipeline *line, const cvy_problem *p);

/* For one thread. */
double cvy_dnnl_seconds(const cvy_dnnl_pipeline *line, const cvy_problem *p, const cvy_cpu *cpu);

#endif
