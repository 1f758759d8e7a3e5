/* Figures from NVIDIA's programming guide and data sheets. */
#include "gpu/catalogue.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "core/arith.h"
#include "gpu/prices.h"

/* Multiply-adds of one multiprocessor in a clock, with fp32 sums. A row holds up to the next.
 * Where a capability has consumer and professional cards, these are the consumer's. */
static const struct {
    int capability, fp32, tf32, f16;
} rates[] = {
    {0, 128, 0, 0},        {60, 64, 0, 0},         {61, 128, 0, 0},      {70, 64, 0, 512},
    {80, 64, 512, 1024},   {86, 128, 128, 256},    {87, 128, 512, 1024}, {89, 128, 128, 256},
    {90, 128, 1024, 2048}, {100, 128, 2048, 4096}, {120, 128, 128, 256},
};

void cvy_gpu_rate(cvy_gpu *gpu)
{
    int row = 0;
    while (row + 1 < CVY_COUNT(rates) && rates[row + 1].capability <= gpu->capability)
        row++;
    const double per_lane = 2.0 * gpu->multiprocessors * gpu->hertz;
    gpu->fp32_flops = rates[row].fp32 * per_lane;
    gpu->tf32_flops = rates[row].tf32 * per_lane;
    gpu->f16_flops = rates[row].f16 * per_lane;
    gpu->prices = gpu->capability == 90 ? &cvy_hopper_prices : &cvy_generic_gpu_prices;
}

typedef struct card {
    const char *name;
    int capability, multiprocessors, threads_per_sm, blocks_per_sm, registers_per_block;
    int shared_per_sm_kib, shared_per_block_kib, l2_kib, memory_gib, megahertz, gb_per_second;
} card;

static const card cards[] = {
    {"Jetson TX2", 62, 2, 2048, 32, 32768, 64, 48, 512, 8, 1300, 60},
    {"GTX 1080 Ti", 61, 28, 2048, 32, 65536, 96, 48, 2816, 11, 1582, 484},
    {"T4", 75, 40, 1024, 16, 65536, 64, 64, 4096, 16, 1590, 320},
    {"A100", 80, 108, 2048, 32, 65536, 164, 163, 40960, 40, 1410, 1555},
    {"RTX 4090", 89, 128, 1536, 24, 65536, 100, 99, 73728, 24, 2520, 1008},
    {"Jetson AGX Orin", 87, 16, 1536, 16, 65536, 164, 163, 4096, 64, 1300, 205},
    {"H100", 90, 132, 2048, 32, 65536, 228, 227, 51200, 80, 1980, 3352},
};

/* What the driver calls them. Another model of a card, such as the H100 PCIe, has other figures. */
static const struct {
    const char *reported, *name;
} aliases[] = {
    {"NVIDIA Tegra X2", "Jetson TX2"},
    {"NVIDIA GeForce GTX 1080 Ti", "GTX 1080 Ti"},
    {"Tesla T4", "T4"},
    {"NVIDIA A100-SXM4-40GB", "A100"},
    {"NVIDIA GeForce RTX 4090", "RTX 4090"},
    {"NVIDIA H100 80GB HBM3", "H100"},
};

const char *cvy_gpu_name(int index)
{
    return index < CVY_COUNT(cards) ? cards[index].name : NULL;
}

static const char *next_letter(const char *text)
{
    return text + strspn(text, " -_");
}

static bool same_letters(const char *a, const char *b)
{
    for (;; a++, b++) {
        a = next_letter(a);
        b = next_letter(b);
        if (tolower((unsigned char)*a) != tolower((unsigned char)*b))
            return false;
        if (*a == '\0')
            return true;
    }
}

static bool answers_to(const char *full_name, const char *name)
{
    for (const char *rest = full_name; rest; rest = strchr(rest + 1, ' '))
        if (same_letters(rest, name))
            return true;
    return false;
}

static cvy_gpu describe(const card *c)
{
    cvy_gpu gpu = {
        .capability = c->capability,
        .multiprocessors = c->multiprocessors,
        .threads_per_sm = c->threads_per_sm,
        .blocks_per_sm = c->blocks_per_sm,
        .registers_per_sm = 65536,
        .registers_per_block = c->registers_per_block,
        .shared_per_sm = c->shared_per_sm_kib << 10,
        .shared_per_block = c->shared_per_block_kib << 10,
        .shared_reserved = c->capability >= 80 ? 1024 : 0,
        .l2_bytes = (int64_t)c->l2_kib << 10,
        .memory_bytes = (int64_t)c->memory_gib << 30,
        .hertz = c->megahertz * 1e6,
        .memory_bytes_per_second = c->gb_per_second * 1e9,
    };
    snprintf(gpu.name, sizeof gpu.name, "%s", c->name);
    cvy_gpu_rate(&gpu);
    return gpu;
}

convoy_status cvy_gpu_named(const char *name, cvy_gpu *gpu, cvy_reason *why)
{
    char known[256];
    int length = 0;
    for (int i = 0; i < CVY_COUNT(aliases); i++)
        if (answers_to(aliases[i].reported, name))
            name = aliases[i].name;
    for (int i = 0; i < CVY_COUNT(cards); i++) {
        if (answers_to(cards[i].name, name)) {
            *gpu = describe(&cards[i]);
            return CONVOY_OK;
        }
        length += snprintf(known + length, sizeof known - (size_t)length, "%s%s", i ? ", " : "",
                           cards[i].name);
    }
    return cvy_invalid(why, "no GPU is described as \"%.64s\"; these are: %s", name, known);
}
