/* cuDNN's descriptors and handles, and the device that they belong to. */
#ifndef CVY_GPU_CUDNN_BACKEND_H
#define CVY_GPU_CUDNN_BACKEND_H

#include <cudnn.h>

#include "gpu/common/visit.h"

typedef cudnnBackendDescriptor_t cvy_cudnn_object;

/* Descriptors that are destroyed together. After a failure, calls on them do nothing. */
typedef struct cvy_cudnn_objects {
    cudnnStatus_t status;
    int count, capacity;
    cvy_cudnn_object *all;
} cvy_cudnn_objects;

cvy_cudnn_object cvy_cudnn_create(cvy_cudnn_objects *o, cudnnBackendDescriptorType_t type);
void cvy_cudnn_set(cvy_cudnn_objects *o, cvy_cudnn_object object, cudnnBackendAttributeName_t name,
                   cudnnBackendAttributeType_t type, int64_t count, const void *values);
void cvy_cudnn_link(cvy_cudnn_objects *o, cvy_cudnn_object object, cudnnBackendAttributeName_t name,
                    cvy_cudnn_object value);
/* Returns the object. */
cvy_cudnn_object cvy_cudnn_finalize(cvy_cudnn_objects *o, cvy_cudnn_object object);
/* Returns how many values were read, or with a capacity of 0 how many there are. */
int64_t cvy_cudnn_get(cvy_cudnn_objects *o, cvy_cudnn_object object,
                      cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                      int64_t capacity, void *values);
/* Leaves them empty and ready for use. */
void cvy_cudnn_destroy(cvy_cudnn_objects *o);

/* Makes a device current until cvy_cudnn_leave(). */
convoy_status cvy_cudnn_enter(int device, cvy_visit *visit, cvy_reason *why);
void cvy_cudnn_leave(const cvy_visit *visit);

/* A handle serves one thread at a time. These lend one for planning, and make its device current
 * meanwhile. */
typedef struct cvy_cudnn_loan {
    cudnnHandle_t handle;
    cvy_visit visit;
} cvy_cudnn_loan;

convoy_status cvy_cudnn_borrow(int device, cvy_cudnn_loan *loan, cvy_reason *why);
void cvy_cudnn_return(const cvy_cudnn_loan *loan);

/* All runs on a device queue their work through one handle, which these lock. Planning makes that
 * handle, so that no run has to while its stream is being captured. */
cudnnStatus_t cvy_cudnn_lock(int device, void *stream, cudnnHandle_t *handle);
void cvy_cudnn_unlock(int device);

/* CONVOY_OK, or `kind` with cuDNN's own account of the failure. */
convoy_status cvy_cudnn_report(cudnnStatus_t status, convoy_status kind, const char *doing,
                               cvy_reason *why);

#endif
