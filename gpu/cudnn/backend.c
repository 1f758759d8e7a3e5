/* cuDNN's descriptors and handles. */
#include "gpu/cudnn/backend.h"

#include <pthread.h>
#include <stdlib.h>

enum { MAX_DEVICES = 64, FIRST_CAPACITY = 32 };

cvy_cudnn_object cvy_cudnn_create(cvy_cudnn_objects *o, cudnnBackendDescriptorType_t type)
{
    if (!o->status && o->count == o->capacity) {
        const int capacity = o->capacity ? 2 * o->capacity : FIRST_CAPACITY;
        cvy_cudnn_object *all = realloc((void *)o->all, (size_t)capacity * sizeof *all);
        if (all) {
            o->all = all;
            o->capacity = capacity;
        } else {
            o->status = CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED;
        }
    }
    if (!o->status)
        o->status = cudnnBackendCreateDescriptor(type, &o->all[o->count]);
    return o->status ? NULL : o->all[o->count++];
}

void cvy_cudnn_set(cvy_cudnn_objects *o, cvy_cudnn_object object, cudnnBackendAttributeName_t name,
                   cudnnBackendAttributeType_t type, int64_t count, const void *values)
{
    if (!o->status)
        o->status = cudnnBackendSetAttribute(object, name, type, count, values);
}

void cvy_cudnn_link(cvy_cudnn_objects *o, cvy_cudnn_object object, cudnnBackendAttributeName_t name,
                    cvy_cudnn_object value)
{
    cvy_cudnn_set(o, object, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, (const void *)&value);
}

cvy_cudnn_object cvy_cudnn_finalize(cvy_cudnn_objects *o, cvy_cudnn_object object)
{
    if (!o->status)
        o->status = cudnnBackendFinalize(object);
    return object;
}

int64_t cvy_cudnn_get(cvy_cudnn_objects *o, cvy_cudnn_object object,
                      cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                      int64_t capacity, void *values)
{
    int64_t count = 0;
    if (!o->status)
        o->status = cudnnBackendGetAttribute(object, name, type, capacity, &count, values);
    return o->status ? 0 : capacity > 0 && count > capacity ? capacity : count;
}

void cvy_cudnn_destroy(cvy_cudnn_objects *o)
{
    while (o->count > 0)
        cudnnBackendDestroyDescriptor(o->all[--o->count]);
    free((void *)o->all);
    *o = (cvy_cudnn_objects){0};
}

convoy_status cvy_cudnn_enter(int device, cvy_visit *visit, cvy_reason *why)
{
    if (device >= MAX_DEVICES)
        return cvy_fail(why, CONVOY_ERROR_DEVICE, "the cuDNN module serves %d GPUs, not GPU %d",
                        MAX_DEVICES, device);
    *visit = cvy_visit_begin(device);
    return cvy_cuda_status(visit->error, "use the GPU", why);
}

void cvy_cudnn_leave(const cvy_visit *visit)
{
    cvy_reason unheard;
    cvy_visit_end(visit, "leave the GPU", &unheard);
}

/* Handles last as long as the process: plans refer to those that made them. */
typedef struct lent {
    cudnnHandle_t handle;
    int device;
    bool out;
    struct lent *next;
} lent;

static pthread_mutex_t loans_lock = PTHREAD_MUTEX_INITIALIZER;
static lent *loans;

static struct runner {
    pthread_mutex_t lock;
    cudnnHandle_t handle;
} runners[MAX_DEVICES];

static cudnnStatus_t open_runner(int device)
{
    struct runner *runner = &runners[device];
    if (runner->handle)
        return CUDNN_STATUS_SUCCESS;
    cudnnHandle_t handle;
    const cudnnStatus_t status = cudnnCreate(&handle);
    if (!status) {
        pthread_mutex_init(&runner->lock, NULL);
        runner->handle = handle;
    }
    return status;
}

static cudnnStatus_t take_handle(int device, cudnnHandle_t *handle)
{
    pthread_mutex_lock(&loans_lock);
    cudnnStatus_t status = open_runner(device);
    lent *l = loans;
    while (l && (l->out || l->device != device))
        l = l->next;
    if (l) {
        l->out = true;
        *handle = l->handle;
    }
    pthread_mutex_unlock(&loans_lock);
    if (l || status)
        return status;

    l = malloc(sizeof *l);
    status = l ? cudnnCreate(handle) : CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED;
    if (status) {
        free(l);
        return status;
    }
    pthread_mutex_lock(&loans_lock);
    *l = (lent){.handle = *handle, .device = device, .out = true, .next = loans};
    loans = l;
    pthread_mutex_unlock(&loans_lock);
    return status;
}

convoy_status cvy_cudnn_borrow(int device, cvy_cudnn_loan *loan, cvy_reason *why)
{
    *loan = (cvy_cudnn_loan){0};
    convoy_status status = cvy_cudnn_enter(device, &loan->visit, why);
    if (status != CONVOY_OK)
        return status;
    status =
        cvy_cudnn_report(take_handle(device, &loan->handle), CONVOY_ERROR_DEVICE, "start", why);
    if (status != CONVOY_OK)
        cvy_cudnn_leave(&loan->visit);
    return status;
}

void cvy_cudnn_return(const cvy_cudnn_loan *loan)
{
    pthread_mutex_lock(&loans_lock);
    for (lent *l = loans; l; l = l->next)
        if (l->handle == loan->handle)
            l->out = false;
    pthread_mutex_unlock(&loans_lock);
    cvy_cudnn_leave(&loan->visit);
}

cudnnStatus_t cvy_cudnn_lock(int device, void *stream, cudnnHandle_t *handle)
{
    pthread_mutex_lock(&runners[device].lock);
    *handle = runners[device].handle;
    return cudnnSetStream(*handle, stream);
}

void cvy_cudnn_unlock(int device)
{
    pthread_mutex_unlock(&runners[device].lock);
}

convoy_status cvy_cudnn_report(cudnnStatus_t status, convoy_status kind, const char *doing,
                               cvy_reason *why)
{
    if (!status)
        return CONVOY_OK;
    char detail[256] = "";
    cudnnGetLastErrorString(detail, sizeof detail);
    return cvy_fail(why, kind, "cuDNN could not %s: %s%s%s", doing, cudnnGetErrorString(status),
                    *detail ? "; " : "", detail);
}
