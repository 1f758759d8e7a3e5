/* The file that the option `report` names (docs/onnx.md). Without it these calls do nothing. */
#ifndef CVY_ORT_REPORT_H
#define CVY_ORT_REPORT_H

#include "plugins/onnxruntime/part.h"

/* The part that has taken a node, or NULL and why none has. */
void cvy_ort_report_node(const cvy_ort_session *session, const cvy_ort_node *node,
                         const cvy_ort_part *part, const char *why);

/* Its graph as text, and its first plan. */
void cvy_ort_report_part(const cvy_ort_part *part);
void cvy_ort_report_plan(const cvy_ort_part *part, const convoy_graph_plan *plan);

#endif
