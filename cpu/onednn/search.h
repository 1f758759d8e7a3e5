/* oneDNN's candidates. Each one's choice holds its cvy_dnnl_route. */
#ifndef CVY_CPU_ONEDNN_SEARCH_H
#define CVY_CPU_ONEDNN_SEARCH_H

#include "cpu/onednn/pipeline.h"

bool cvy_dnnl_list(const cvy_request *request, cvy_offers *offers, cvy_reason *why);

void cvy_dnnl_name(const cvy_dnnl_route *route, const cvy_dnnl_pipeline *line,
                   char name[CVY_VARIANT_SIZE]);

/* The workspace, and the size and format of the packed weights. */
void cvy_dnnl_set_sizes(cvy_candidate *c, const cvy_problem *p, const cvy_dnnl_route *route,
                        const cvy_dnnl_pipeline *line);

#endif
