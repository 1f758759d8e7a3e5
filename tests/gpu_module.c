/* The CUDA module on a real GPU: memory, occupancy and peaks. Skipped without one. */
#include <dlfcn.h>
#include <pthread.h>

#include "core/arith.h"
#include "dispatch/context.h"
#include "gpu/driver.h"
#include "gpu/occupancy.h"
#include "gpu/peak.h"
#include "tests/test.h"

static convoy_context *context;
static cvy_reason why;

static int open_gpu(void **state)
{
    (void)state;
    const convoy_context_options options = {.size = sizeof options, .device = CONVOY_DEVICE_CUDA};
    if (convoy_context_create(&options, &context) != CONVOY_OK)
        print_message("skipping: %s\n", convoy_last_error());
    return 0;
}

static int close_gpu(void **state)
{
    (void)state;
    convoy_context_destroy(context);
    return 0;
}

static const cvy_device *gpu_or_skip(void)
{
    if (!context)
        skip();
    return &context->gpu;
}

static void memory_that_is_not_there_is_an_error(void **state)
{
    (void)state;
    const cvy_device *d = gpu_or_skip();
    void *memory;
    const size_t bytes = 2 * (size_t)context->machine.gpu.memory_bytes;
    assert_int_equal(d->ops->allocate(d, bytes, &memory, &why), CONVOY_ERROR_MEMORY);
    assert_contains(why.text, "allocate");
    assert_ok(d->ops->synchronize(d, NULL, &why), &why);
}

/* Going "back" to GPU 0 would create a context there, in a thread that only uses another GPU. */
static void *visit_without_a_context(void *device)
{
    const cvy_device *d = device;
    void *driver = dlopen("libcuda.so.1", RTLD_NOW), *current = driver;
    int (*get_context)(void **) = dlsym(driver, "cuCtxGetCurrent");
    const bool worked = d->ops->synchronize(d, NULL, &why) == CONVOY_OK && !get_context(&current);
    dlclose(driver);
    return worked && !current ? device : NULL;
}

static void a_thread_without_a_context_is_left_without(void **state)
{
    (void)state;
    void *d = (void *)gpu_or_skip(), *result;
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, visit_without_a_context, d), 0);
    assert_int_equal(pthread_join(thread, &result), 0);
    assert_ptr_equal(result, d);
}

/* Whether all launches agree, if the kernel has that many barriers. */
static bool occupancy_agrees(const cvy_device *d, const cvy_kernel *kernel, int barriers)
{
    static const uint32_t threads[] = {32, 96, 128, 160, 256, 384, 512, 1024};
    static const uint32_t bytes[] = {0, 1000, 7169, 20000, 48 << 10, 76800, 100 << 10, 200 << 10};
    const cvy_gpu *gpu = &context->machine.gpu;
    for (int i = 0; i < CVY_COUNT(threads) * CVY_COUNT(bytes); i++) {
        const cvy_launch launch = {.threads = threads[i % CVY_COUNT(threads)],
                                   .shared_bytes = bytes[i / CVY_COUNT(threads)]};
        const cvy_block block = {(int)launch.threads, kernel->registers,
                                 kernel->static_shared_bytes + (int)launch.shared_bytes};
        const int ours = (int)cvy_min(cvy_occupancy_of(gpu, block).blocks,
                                      cvy_blocks_by_barriers(gpu, barriers));
        int theirs;
        assert_ok(d->driver->resident_blocks(d, kernel, &launch, &theirs, &why), &why);
        if (ours != theirs)
            return cvy_decline(&why,
                               "%d threads, %d registers, %d bytes: %d blocks, but CUDA says %d",
                               block.threads, block.registers, block.shared_bytes, ours, theirs);
    }
    return true;
}

/* CUDA does not report a kernel's barriers, so one number of them must explain all its launches. */
static void compare_occupancy(const cvy_device *d, const char *name, const cvy_kernel *kernel)
{
    for (int barriers = CVY_MAX_BARRIERS; barriers > 0; barriers--)
        if (occupancy_agrees(d, kernel, barriers))
            return;
    fail_msg("%s: %s", name, why.text);
}

static void occupancy_agrees_with_the_runtime_for_every_kernel(void **state)
{
    (void)state;
    const cvy_device *d = gpu_or_skip();
    int compared = 0;
    const char *name;
    for (int i = 0; (name = d->driver->kernel_name(i)); i++) {
        cvy_kernel kernel;
        const convoy_status status = d->driver->find(d, name, &kernel, &why);
        if (status == CONVOY_ERROR_DECLINED)
            continue;
        assert_ok(status, &why);
        compare_occupancy(d, name, &kernel);
        compared++;
    }
    assert_true(compared > 0);
}

/* Only from above: a busy GPU may be any amount slower. */
static void a_peak_counts_no_work_that_was_not_done(void **state)
{
    (void)state;
    const cvy_device *d = gpu_or_skip();
    const cvy_gpu *gpu = &context->machine.gpu;
    const double nominal[] = {gpu->fp32_flops, gpu->tf32_flops, gpu->f16_flops};
    for (int unit = 0; unit < (gpu->capability >= 80 ? CVY_COUNT(nominal) : 1); unit++) {
        double flops;
        assert_ok(cvy_gpu_peak(d, gpu, (cvy_gpu_unit)unit, &flops, &why), &why);
        print_message("unit %d: %.1f of %.1f TFLOP/s\n", unit, flops / 1e12, nominal[unit] / 1e12);
        assert_true(flops > 0 && flops < 2.5 * nominal[unit]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(memory_that_is_not_there_is_an_error),
        cmocka_unit_test(a_thread_without_a_context_is_left_without),
        cmocka_unit_test(occupancy_agrees_with_the_runtime_for_every_kernel),
        cmocka_unit_test(a_peak_counts_no_work_that_was_not_done),
    };
    return cmocka_run_group_tests(tests, open_gpu, close_gpu);
}
