/* The runtime's functions, and its way of reporting errors: a NULL status is success. */
#ifndef CVY_ORT_API_H
#define CVY_ORT_API_H

#include "convoy.h"
#include "plugins/onnxruntime/abi.h"

typedef struct cvy_ort_api {
    CVY_ORT_BASE_CALLS(CVY_ORT_ENTRY)
    CVY_ORT_API_CALLS(CVY_ORT_ENTRY)
    CVY_ORT_EP_API_CALLS(CVY_ORT_ENTRY)
} cvy_ort_api;

extern cvy_ort_api cvy_ort;

/* Fills cvy_ort, or says that the runtime is too old. */
OrtStatus *cvy_ort_connect(const OrtApiBase *base);

__attribute__((format(printf, 2, 3))) OrtStatus *cvy_ort_error(unsigned code, const char *format,
                                                               ...);
OrtStatus *cvy_ort_no_memory(void);

/* The outcome of this thread's latest call of the library. */
OrtStatus *cvy_ort_status(convoy_status status);

/* Releases the status of a call whose failure is an answer, such as "no such attribute". */
bool cvy_ort_succeeded(OrtStatus *status);

enum { CVY_ORT_MAX_RANK = 8, CVY_ORT_UNKNOWN = -1 };

/* The rank is CVY_ORT_UNKNOWN past CVY_ORT_MAX_RANK. In a model, so may be any rank or size. */
typedef struct cvy_ort_shape {
    int rank;
    int64_t dims[CVY_ORT_MAX_RANK];
} cvy_ort_shape;

OrtStatus *cvy_ort_read_shape(const OrtTensorTypeAndShapeInfo *info, cvy_ort_shape *shape);
OrtStatus *cvy_ort_read_tensor(const OrtValue *tensor, cvy_ort_shape *shape, const void **data);

bool cvy_ort_same_shape(const cvy_ort_shape *a, const cvy_ort_shape *b);

/* The number of elements, or CVY_ORT_UNKNOWN. */
int64_t cvy_ort_count(const cvy_ort_shape *shape);

#endif
