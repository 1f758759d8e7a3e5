/* Finds the machine and opens its devices. */
#include "dispatch/context.h"

#include <stdlib.h>
#ifdef _OPENMP
#include <omp.h>
#endif

#include "core/arith.h"
#include "cpu/device.h"
#include "cpu/features.h"
#include "cpu/isa.h"
#include "dispatch/modules.h"
#include "gpu/catalogue.h"
#include "gpu/driver.h"

enum { MAX_THREADS = 4096 };

/* Copies of pageable memory over PCIe 4, from the GPU's own socket and from another. */
#define LOCAL_TRANSFER_BYTES_PER_SECOND 12e9
#define REMOTE_TRANSFER_BYTES_PER_SECOND 7e9

const char *cvy_isa_name(convoy_isa isa)
{
    static const char *const names[] = {"best", "generic", "avx2", "avx512"};
    return names[isa];
}

static convoy_status check_options(const convoy_context_options *options, cvy_reason *why)
{
    if ((unsigned)options->device > CONVOY_DEVICE_AUTO)
        return cvy_invalid(why, "device is %d, which is none of its values", (int)options->device);
    if ((unsigned)options->isa > CONVOY_ISA_AVX512)
        return cvy_invalid(why, "isa is %d, which is none of its values", (int)options->isa);
    if (options->threads < 0 || options->threads > MAX_THREADS)
        return cvy_invalid(why, "threads is %d, and must be from 0 to %d", (int)options->threads,
                           MAX_THREADS);
    if (options->device_index < 0)
        return cvy_invalid(why, "device_index is %d", (int)options->device_index);
    return CONVOY_OK;
}

static int choose_threads(const convoy_context_options *options, const convoy_context *context)
{
    const int threads = options->threads ? options->threads : context->machine.cpu.threads;
    if (options->parallel_for)
        return threads;
#ifdef _OPENMP
    const bool as_asked = options->threads || context->topology.simulated;
    return as_asked ? threads : (int)cvy_min(threads, omp_get_max_threads());
#else
    return 1;
#endif
}

static convoy_status open_cpu(const convoy_context_options *options, convoy_context *context,
                              cvy_reason *why)
{
    cvy_cpu *cpu = &context->machine.cpu;
    cpu->isa = options->isa ? (convoy_isa)cvy_min(options->isa, cvy_best_isa()) : cvy_best_isa();
    const convoy_status status = cvy_topology_read(&context->topology, cpu, why);
    if (status != CONVOY_OK)
        return status;
    cpu->features = cvy_cpu_features(cpu->isa);
    cpu->threads = choose_threads(options, context);
    context->cpu = (cvy_device){.kind = CONVOY_DEVICE_CPU,
                                .ops = &cvy_cpu_ops,
                                .pool = {options->parallel_for, options->pool, cpu->threads},
                                .isa = cpu->isa};
    return CONVOY_OK;
}

/* Takes the nearest of the GPUs from first to last. */
static convoy_status open_nearest_gpu(const cvy_module *cuda, int first, int last,
                                      convoy_context *context, cvy_reason *why)
{
    double nearest = -1;
    for (int index = first; index <= last; index++) {
        cvy_gpu gpu;
        char bus_id[CVY_BUS_ID_SIZE];
        const convoy_status status = cuda->driver->describe(index, &gpu, bus_id, why);
        if (status != CONVOY_OK)
            return status;
        const double locality = cvy_topology_locality(&context->topology, "", bus_id);
        if (locality <= nearest)
            continue;
        nearest = locality;
        cvy_gpu_rate(&gpu);
        context->machine.gpu = gpu;
        context->gpu = (cvy_device){
            .kind = CONVOY_DEVICE_CUDA, .index = index, .ops = cuda->ops, .driver = cuda->driver};
        context->transfer_bytes_per_second = locality * LOCAL_TRANSFER_BYTES_PER_SECOND +
                                             (1 - locality) * REMOTE_TRANSFER_BYTES_PER_SECOND;
    }
    return CONVOY_OK;
}

static convoy_status open_gpu(const convoy_context_options *options, convoy_context *context,
                              cvy_reason *why)
{
    const cvy_module *cuda = cvy_module_load(CVY_MODULE_CUDA, why);
    int gpus = 0;
    if (!cuda || cuda->driver->count(&gpus, why) != CONVOY_OK)
        return CONVOY_ERROR_DEVICE;
    const int index = options->device == CONVOY_DEVICE_CUDA ? options->device_index : 0;
    if (index >= gpus)
        return cvy_fail(why, CONVOY_ERROR_DEVICE, "there is no cuda:%d among %d GPUs", index, gpus);
    return open_nearest_gpu(cuda, index, options->device == CONVOY_DEVICE_CUDA ? index : gpus - 1,
                            context, why);
}

convoy_status cvy_context_create(const convoy_context_options *options, convoy_context **context,
                                 cvy_reason *why)
{
    convoy_context made = {.wanted = options->device};
    convoy_status status = check_options(options, why);
    if (status == CONVOY_OK)
        status = open_cpu(options, &made, why);
    if (status != CONVOY_OK)
        return status;
    /* Under AUTO a missing GPU is no error: plans list it among what they could not use. */
    if (options->device != CONVOY_DEVICE_CPU)
        status = open_gpu(options, &made, &made.no_gpu);
    if (status != CONVOY_OK && options->device == CONVOY_DEVICE_CUDA)
        return cvy_fail(why, status, "CUDA is unavailable: %s", made.no_gpu.text);

    convoy_context *kept = malloc(sizeof made);
    if (!kept)
        return cvy_no_memory(why, "a context");
    *kept = made;
    *context = kept;
    return CONVOY_OK;
}

void cvy_context_describe_gpu(convoy_context *context, const cvy_gpu *gpu)
{
    if (context->wanted == CONVOY_DEVICE_CPU)
        context->wanted = CONVOY_DEVICE_CUDA;
    context->machine.gpu = *gpu;
    context->gpu = (cvy_device){.kind = CONVOY_DEVICE_CUDA};
    context->transfer_bytes_per_second = LOCAL_TRANSFER_BYTES_PER_SECOND;
}

void convoy_context_destroy(convoy_context *context)
{
    if (context)
        cvy_tuning_free(&context->tuning);
    free(context);
}
