/* Lays out the tables of packed weights, and fills them. */
#include <inttypes.h>

#include "gpu/window/window.h"

enum { UNIT_WORDS = 4, UNIT_BYTES = 16, TABLE_ALIGNMENT = 256, MOST_TABLE_BYTES = 1 << 30 };

static bool has_bands(const cvy_problem *p)
{
    return p->dtype != CONVOY_F32 || p->math == CONVOY_MATH_TF32;
}

static bool is_depthwise(const cvy_problem *p)
{
    return p->in_channels == 1 && p->out_channels == 1;
}

/* False where the groups' edges fall within runs or planes. */
static bool merge_groups(const cvy_problem *p, cvy_table *t)
{
    const int64_t merged = p->groups == 1 ? 1 : cvy_max(t->run_channels / p->out_channels, 1);
    const int64_t inputs = merged * p->in_channels, outputs = merged * p->out_channels;
    t->runs = cvy_ceil_div(p->groups * p->out_channels, t->run_channels);
    t->group_runs = cvy_ceil_div(outputs, t->run_channels);
    t->group_planes = cvy_ceil_div(inputs, t->plane_channels);
    return p->groups == 1 || (outputs % t->run_channels == 0 && inputs % t->plane_channels == 0);
}

cvy_table cvy_table_shape(const cvy_problem *p, cvy_table_kind kind)
{
    const int bytes = cvy_element_bytes(p->dtype);
    const bool band = kind == CVY_TABLE_PLANAR_BAND || kind == CVY_TABLE_ACROSS_BAND;
    cvy_table t = {.run_channels = 1, .plane_channels = 1, .tap_words = 1};
    int64_t taps = p->kernel[CVY_W];
    bool exists = p->op == CONVOY_OP_CONV && (!band || has_bands(p));
    if (kind == CVY_TABLE_BY_TAP) {
        exists = !cvy_is_pooling(p->op);
        t.tap_words = p->groups * p->out_channels;
    } else if (kind == CVY_TABLE_PLANAR) {
        taps = cvy_round_up(taps, UNIT_WORDS);
    } else if (kind == CVY_TABLE_ACROSS) {
        exists &= is_depthwise(p);
        t.run_channels = t.plane_channels = t.tap_words = UNIT_WORDS;
    } else if (kind == CVY_TABLE_DOTTED) {
        exists &= p->in_channels > 1 && (p->groups == 1 || p->out_channels % UNIT_WORDS == 0);
        t.run_channels = t.plane_channels = UNIT_WORDS;
        t.tap_words = UNIT_WORDS * UNIT_WORDS;
    } else if (kind == CVY_TABLE_PLANAR_BAND) {
        taps += bytes == 2;
    } else {
        t.run_channels = CVY_BAND_RUN;
        t.plane_channels = UNIT_BYTES / bytes;
        t.tap_words = is_depthwise(p) ? CVY_BAND_RUN : CVY_BAND_RUN * UNIT_WORDS;
    }
    exists &= merge_groups(p, &t);
    t.planes = band && t.group_planes > 1 ? cvy_round_up(t.group_planes, 2) : t.group_planes;
    int64_t filter_words = p->kernel[CVY_D] * p->kernel[CVY_H] * taps * t.tap_words;
    if (kind == CVY_TABLE_BY_TAP)
        t.runs = 1;
    else
        filter_words = cvy_round_up(filter_words, UNIT_WORDS);
    t.bytes = exists ? filter_words * t.planes * t.runs * (int64_t)sizeof(uint32_t) : 0;
    if (t.bytes > MOST_TABLE_BYTES)
        t.bytes = 0;
    t.row_words = cvy_min(taps * t.tap_words, INT32_MAX);
    t.filter_words = cvy_min(filter_words, INT32_MAX);
    return t;
}

static int64_t bytes_before(const cvy_problem *p, cvy_table_kind kind)
{
    int64_t bytes = 0;
    for (cvy_table_kind earlier = 0; earlier < kind; earlier++)
        bytes += cvy_round_up(cvy_table_shape(p, earlier).bytes, TABLE_ALIGNMENT);
    return bytes;
}

cvy_table cvy_table_of(const cvy_problem *p, cvy_table_kind kind)
{
    cvy_table t = cvy_table_shape(p, kind);
    t.at = bytes_before(p, kind);
    return t;
}

bool cvy_size_weights(const cvy_problem *p, cvy_candidate *candidate, cvy_reason *why)
{
    if (!cvy_table_shape(p, CVY_TABLE_BY_TAP).bytes)
        return cvy_decline(why, "w has %" PRId64 " elements, too many for 32-bit offsets",
                           p->groups * p->in_channels * p->out_channels * cvy_volume(p->kernel));
    const int64_t bands = has_bands(p);
    candidate->packed_bytes = bytes_before(p, CVY_TABLE_KINDS);
    candidate->weight_format = cvy_weight_format(p, "cuda.windows", &bands, 1);
    return true;
}

static cvy_window_pack_parameter pack_parameter(const cvy_problem *p, cvy_table_kind kind,
                                                const void *w, void *packed)
{
    const cvy_table t = cvy_table_of(p, kind);
    return (cvy_window_pack_parameter){
        .w = w,
        .table = (uint32_t *)packed + t.at / sizeof(uint32_t),
        .strides = p->w,
        .dtype = p->dtype,
        .kind = kind,
        .words = cvy_round_up(t.bytes, TABLE_ALIGNMENT) / sizeof(uint32_t),
        .kernel = {p->kernel[CVY_D], p->kernel[CVY_H], p->kernel[CVY_W]},
        .in_channels = p->in_channels,
        .all_out_channels = p->groups * p->out_channels,
        .plane_channels = t.plane_channels,
        .group_planes = t.group_planes,
        .out_channels = cvy_divider_of(p->out_channels),
        .height = cvy_divider_of(p->kernel[CVY_H]),
        .group_runs = cvy_divider_of(t.group_runs),
        .planes = cvy_divider_of(t.planes),
        .filter_words = cvy_divider_of(t.filter_words),
        .row_words = cvy_divider_of(t.row_words),
        .tap_words = cvy_divider_of(t.tap_words)};
}

convoy_status cvy_window_pack(const cvy_plan *plan, const void *w, void *packed, void *stream,
                              cvy_reason *why)
{
    cvy_call call = {.launch = {.threads = CVY_PACK_THREADS, .start_early = true}};
    cvy_window_tables all;
    for (cvy_table_kind kind = 0; kind < CVY_TABLE_KINDS; kind++) {
        all.table[kind] = pack_parameter(&plan->problem, kind, w, packed);
        call.launch.grid[0] += cvy_ceil_div(all.table[kind].words, CVY_PACK_THREADS);
        all.end[kind] = (int)call.launch.grid[0];
    }
    const convoy_status status = cvy_call_find(&call, plan->device, 0, why, "window.pack");
    return status ? status : cvy_call_launch(&call, plan->device, &all, stream, why);
}
