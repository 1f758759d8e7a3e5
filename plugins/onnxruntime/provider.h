/* The execution provider of one session. */
#ifndef CVY_ORT_PROVIDER_H
#define CVY_ORT_PROVIDER_H

#include "plugins/onnxruntime/abi.h"

OrtStatus *cvy_ort_provider_create(const OrtSessionOptions *options, OrtEp **ep);
void cvy_ort_provider_destroy(OrtEp *ep);

#endif
