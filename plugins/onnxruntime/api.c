/* Takes the entries that the plug-in uses out of the runtime's tables. */
#include "plugins/onnxruntime/api.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

cvy_ort_api cvy_ort;

typedef void (*entry)(void);

#define TAKE(index, result, name, parameters) memcpy(&cvy_ort.name, &table[index], sizeof(entry));

OrtStatus *cvy_ort_connect(const OrtApiBase *base)
{
    const entry *table = (const entry *)base;
    CVY_ORT_BASE_CALLS(TAKE)
    table = (const entry *)cvy_ort.GetApi(CVY_ORT_API_VERSION);
    if (!table) {
        /* CreateStatus is the first entry of every version. */
        memcpy(&cvy_ort.CreateStatus, cvy_ort.GetApi(1), sizeof(entry));
        return cvy_ort_error(CVY_ORT_FAIL,
                             "the plug-in needs ONNX Runtime 1.%d or later, and this is %s",
                             CVY_ORT_API_VERSION, cvy_ort.GetVersionString());
    }
    CVY_ORT_API_CALLS(TAKE)
    table = (const entry *)cvy_ort.GetEpApi();
    CVY_ORT_EP_API_CALLS(TAKE)
    return NULL;
}

OrtStatus *cvy_ort_error(unsigned code, const char *format, ...)
{
    char text[1024] = "Convoy: ";
    const size_t used = strlen(text);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text + used, sizeof text - used, format, arguments);
    va_end(arguments);
    return cvy_ort.CreateStatus(code, text);
}

OrtStatus *cvy_ort_no_memory(void)
{
    return cvy_ort_error(CVY_ORT_FAIL, "out of memory");
}

OrtStatus *cvy_ort_status(convoy_status status)
{
    if (status == CONVOY_OK)
        return NULL;
    return cvy_ort_error(status == CONVOY_ERROR_INVALID ? CVY_ORT_INVALID_ARGUMENT : CVY_ORT_FAIL,
                         "%s", convoy_last_error());
}

bool cvy_ort_succeeded(OrtStatus *status)
{
    if (status)
        cvy_ort.ReleaseStatus(status);
    return !status;
}

OrtStatus *cvy_ort_read_shape(const OrtTensorTypeAndShapeInfo *info, cvy_ort_shape *shape)
{
    size_t rank;
    *shape = (cvy_ort_shape){.rank = CVY_ORT_UNKNOWN};
    OrtStatus *status = cvy_ort.GetDimensionsCount(info, &rank);
    if (status || rank > CVY_ORT_MAX_RANK)
        return status;
    shape->rank = (int)rank;
    return cvy_ort.GetDimensions(info, shape->dims, rank);
}

OrtStatus *cvy_ort_read_tensor(const OrtValue *tensor, cvy_ort_shape *shape, const void **data)
{
    OrtTensorTypeAndShapeInfo *info;
    OrtStatus *status = cvy_ort.GetTensorTypeAndShape(tensor, &info);
    if (status)
        return status;
    status = cvy_ort_read_shape(info, shape);
    cvy_ort.ReleaseTensorTypeAndShapeInfo(info);
    return status ? status : cvy_ort.GetTensorData(tensor, data);
}

bool cvy_ort_same_shape(const cvy_ort_shape *a, const cvy_ort_shape *b)
{
    return a->rank == b->rank && a->rank != CVY_ORT_UNKNOWN &&
           !memcmp(a->dims, b->dims, a->rank * sizeof *a->dims);
}

int64_t cvy_ort_count(const cvy_ort_shape *shape)
{
    int64_t count = 1;
    for (int i = 0; i < shape->rank; i++)
        if (shape->dims[i] < 0 || __builtin_mul_overflow(count, shape->dims[i], &count))
            return CVY_ORT_UNKNOWN;
    return shape->rank == CVY_ORT_UNKNOWN ? CVY_ORT_UNKNOWN : count;
}
