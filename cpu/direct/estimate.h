/* The direct solver's cost model. */
#ifndef CVY_CPU_DIRECT_ESTIMATE_H
#define CVY_CPU_DIRECT_ESTIMATE_H

#include "cpu/direct/scheme.h"

/* Roughly the share of a problem's products whose input is not padding. */
double cvy_unpadded_share(const cvy_problem *p);

/* For a scheme that has adopted a method. */
/* `traffic` is the problem's cvy_traffic_bytes(). */
double cvy_direct_seconds(const cvy_scheme *s, const cvy_cpu *cpu, double traffic);

#endif
