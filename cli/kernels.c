/* Registers, shared memory, blocks and waves, as a table and as JSON. */
#include "cli/kernels.h"

#include <inttypes.h>

#include "cli/print.h"
#include "core/units.h"
#include "gpu/occupancy.h"

static cvy_block block_of(const cvy_kernel_use *use)
{
    return (cvy_block){use->threads, use->registers, use->shared_bytes};
}

/* A vendor's steps on a CPU are listed too, but have no threads. */
static bool is_launch(const cvy_kernel_use *use)
{
    return use->threads > 0;
}

void cli_print_kernels(const char *title, const cvy_gpu *gpu, const cvy_description *description)
{
    const cli_column columns[] = {
        {"blocks", 7},    {"threads", 1}, {"registers", 1},    {"shared", 8}, {"blocks/SM", 1},
        {"occupancy", 1}, {"waves", 6},   {"limited by", -13}, {title, -1},   {NULL, 0}};
    bool headed = false;
    for (int i = 0; i < description->kernel_count; i++) {
        const cvy_kernel_use *use = &description->kernels[i];
        if (!is_launch(use))
            continue;
        if (!headed) {
            putchar('\n');
            cli_table_header(columns);
            headed = true;
        }
        const cvy_occupancy occupancy = cvy_occupancy_of(gpu, block_of(use));
        cvy_reason name;
        cvy_explain(&name, "%s%s", use->converts_layout ? "[layout only] " : "", use->name);
        cli_table_row(
            columns,
            (const char *[]){
                cli_format("%" PRId64, use->blocks).text, cli_format("%d", use->threads).text,
                cli_format("%d", use->registers).text, cvy_bytes_text(use->shared_bytes).text,
                cli_format("%d", occupancy.blocks).text,
                cli_format("%.1f%%", 100 * occupancy.fraction).text,
                cli_format("%.2f", cvy_waves(gpu, block_of(use), use->blocks)).text,
                cvy_resource_name(occupancy.limit), name.text});
    }
}

json_t *cli_kernels_json(const cvy_gpu *gpu, const cvy_description *description)
{
    json_t *kernels = json_array();
    for (int i = 0; i < description->kernel_count; i++) {
        const cvy_kernel_use *use = &description->kernels[i];
        if (!is_launch(use))
            continue;
        const cvy_occupancy occupancy = cvy_occupancy_of(gpu, block_of(use));
        json_array_append_new(
            kernels,
            json_pack("{ss sI si si si si sf sf ss sb}", "kernel", use->name, "blocks",
                      (json_int_t)use->blocks, "threads", use->threads, "registers", use->registers,
                      "shared_bytes", use->shared_bytes, "blocks_per_sm", occupancy.blocks,
                      "occupancy", occupancy.fraction, "waves",
                      cvy_waves(gpu, block_of(use), use->blocks), "limited_by",
                      cvy_resource_name(occupancy.limit), "converts_layout", use->converts_layout));
    }
    return kernels;
}
