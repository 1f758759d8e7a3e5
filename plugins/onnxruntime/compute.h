/* Runs a part as one of the runtime's nodes. */
#ifndef CVY_ORT_COMPUTE_H
#define CVY_ORT_COMPUTE_H

#include "plugins/onnxruntime/part.h"

/* Matches the part's ports with those of the node that has replaced it, and packs its weights out
 * of `nodes`, its own. The runtime may then free them. */
OrtStatus *cvy_ort_part_bind(cvy_ort_part *part, const cvy_ort_model *nodes, const OrtNode *fused);

#endif
