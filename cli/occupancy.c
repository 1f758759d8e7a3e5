/* convoy occupancy: how many blocks of any kernel fit a multiprocessor. */
#include <inttypes.h>
#include <limits.h>

#include "cli/cli.h"
#include "cli/print.h"
#include "core/units.h"
#include "gpu/occupancy.h"

/* Far above any GPU's, and small enough for the arithmetic in int. */
enum { MAX_SHARED_BYTES = 1 << 30 };

static cli_exit check_flags(const cli_options *o)
{
    if (o->argument_count > 0)
        return cli_bad_usage("occupancy takes no arguments, but got %s", o->arguments[0]);
    if (!o->gpu && o->context.device != CONVOY_DEVICE_CUDA)
        return cli_bad_usage("name a GPU with --gpu, such as --gpu A100, or use --device cuda");
    if (!o->block || !o->registers)
        return cli_bad_usage("give --block and --registers, as nvcc -Xptxas -v reports them");
    if (o->block > CVY_MAX_BLOCK_THREADS)
        return cli_bad_usage("--block is %" PRId64 ", but a block has at most %d threads", o->block,
                             CVY_MAX_BLOCK_THREADS);
    if (o->registers > CVY_MAX_THREAD_REGISTERS)
        return cli_bad_usage("--registers is %" PRId64 ", but a thread has at most %d",
                             o->registers, CVY_MAX_THREAD_REGISTERS);
    if (o->shared > MAX_SHARED_BYTES)
        return cli_bad_usage("--shared is %zu bytes, past the limit of %d", o->shared,
                             MAX_SHARED_BYTES);
    return CLI_FINE;
}

static void print_gain(const cvy_gpu *gpu, cvy_block block)
{
    cvy_block smaller;
    cvy_reason changes = {""};
    if (!cvy_gain_block(gpu, block, &smaller)) {
        puts("one more     no change gains a block");
        return;
    }
    if (smaller.threads != block.threads)
        cvy_append(&changes, " and %d threads", smaller.threads);
    if (smaller.registers != block.registers)
        cvy_append(&changes, " and %d registers", smaller.registers);
    if (smaller.shared_bytes != block.shared_bytes)
        cvy_append(&changes, " and %s (%d bytes) of shared memory",
                   cvy_bytes_text(smaller.shared_bytes).text, smaller.shared_bytes);
    printf("one more     with at most%s\n", changes.text + sizeof " and" - 1);
}

static void print_text(const cvy_gpu *gpu, cvy_block block, const cvy_occupancy *occupancy)
{
    printf("gpu          %s, compute capability %d.%d\n", gpu->name, gpu->capability / 10,
           gpu->capability % 10);
    printf("blocks/SM    %d%s\n", occupancy->blocks,
           occupancy->blocks ? "" : ": the kernel cannot launch");
    printf("occupancy    %.4g%%, %d of %d warps\n", 100 * occupancy->fraction, occupancy->warps,
           gpu->threads_per_sm / CVY_WARP);
    printf("limited by   %s\n", cvy_resource_name(occupancy->limit));
    fputs("each allows ", stdout);
    for (cvy_resource r = 0; r < CVY_RESOURCES; r++)
        if (occupancy->allowed[r] != INT_MAX)
            printf("%s %s %d", r ? "," : "", cvy_resource_name(r), occupancy->allowed[r]);
    putchar('\n');
    print_gain(gpu, block);
}

static void print_json(const cvy_gpu *gpu, cvy_block block, const cvy_occupancy *occupancy)
{
    cvy_block smaller;
    json_t *gain = cvy_gain_block(gpu, block, &smaller)
                       ? json_pack("{si si si}", "threads", smaller.threads, "registers",
                                   smaller.registers, "shared_bytes", smaller.shared_bytes)
                       : json_null();
    cli_json_line(NULL, json_pack("{ss si si sf ss so}", "gpu", gpu->name, "blocks_per_sm",
                                  occupancy->blocks, "warps", occupancy->warps, "occupancy",
                                  occupancy->fraction, "limited_by",
                                  cvy_resource_name(occupancy->limit), "one_more", gain));
}

static cli_exit run(const cli_options *options)
{
    convoy_context *context;
    cli_exit status = check_flags(options);
    if (status != CLI_FINE || (status = cli_open_context(options, &context)) != CLI_FINE)
        return status;
    const cvy_gpu *gpu = &context->machine.gpu;
    const cvy_block block = {(int)options->block, (int)options->registers, (int)options->shared};
    const cvy_occupancy occupancy = cvy_occupancy_of(gpu, block);
    (options->json ? print_json : print_text)(gpu, block, &occupancy);
    convoy_context_destroy(context);
    return CLI_FINE;
}

const cli_command cli_occupancy_command = {
    "occupancy",
    "--gpu NAME --block N --registers N",
    "work out a kernel's blocks per SM, and what limits them",
    "For any CUDA kernel: how many blocks fit a multiprocessor, which resource allows no more,\n"
    "and the nearest change that gains a block. --device cuda takes the GPU that is present.\n",
    "gpu device block registers shared json",
    run};
