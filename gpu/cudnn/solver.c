/* The cuDNN module: which engines to offer, and the solver's calls. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "core/module.h"
#include "gpu/cudnn/describe.h"
#include "gpu/cudnn/estimate.h"
#include "gpu/cudnn/faults.h"
#include "gpu/cudnn/run.h"

enum { VERSION_MAJOR = 10000, VERSION_MINOR = 100 };

/* How much more a transform errs than a direct sum, and how far it mixes inputs. */
enum { WINOGRAD_GAIN = 64, WINOGRAD_REACH = 3, WIDE_REACH = 12, FFT_GAIN = 16 };

/* Of each route's suggestions. */
enum { CONTENDERS = 8, FEW_CONTENDERS = 4 };

enum { LONG_KERNEL = 9 };

static cvy_accuracy accuracy_of(const cvy_problem *p, const cvy_cudnn_config *c)
{
    const bool tensor_cores = cvy_cudnn_notes(c, CUDNN_NUMERICAL_NOTE_TENSOR_CORE);
    const bool fft = cvy_cudnn_notes(c, CUDNN_NUMERICAL_NOTE_FFT);
    const bool wide = cvy_cudnn_notes(c, CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_13x13);
    cvy_accuracy accuracy = {.tf32 = tensor_cores && p->dtype == CONVOY_F32,
                             .tensor_cores = tensor_cores,
                             .narrow_steps = p->dtype != CONVOY_F32,
                             .swallows_nan = p->op == CONVOY_OP_MAXPOOL ||
                                             (c->route.fused && p->epilogue.act != CONVOY_ACT_NONE),
                             .varies = cvy_cudnn_notes(c, CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC)};
    if (fft || cvy_cudnn_notes(c, CUDNN_NUMERICAL_NOTE_WINOGRAD)) {
        accuracy.gain = fft ? FFT_GAIN : WINOGRAD_GAIN;
        for (int a = 0; a < CVY_AXES; a++)
            accuracy.reach[a] = fft ? p->in[a] : wide ? WIDE_REACH : WINOGRAD_REACH;
    } else if (!tensor_cores && !cvy_is_pooling(p->op)) {
        accuracy.unstated_gain = FFT_GAIN;
    }
    return accuracy;
}

static void name_variant(const cvy_cudnn_config *c, char name[CVY_VARIANT_SIZE])
{
    const cvy_cudnn_route *r = &c->route;
    cvy_reason text;
    cvy_explain(&text, "%s%s%s,", r->channels_last ? "nhwc" : "nchw", r->fused ? ",fused" : "",
                r->cropped ? ",cropped" : "");
    if (r->legacy)
        cvy_append(&text, "legacy");
    else
        cvy_append(&text, "eng%d", c->engine);
    for (int i = 0; i < c->knob_count; i++)
        cvy_append(&text, ",k%d=%d", c->knob[i], c->value[i]);
    snprintf(name, CVY_VARIANT_SIZE, "%.*s", CVY_VARIANT_SIZE - 1, text.text);
}

static uint64_t weight_format(const cvy_problem *p, const cvy_cudnn_layer *layer)
{
    const int64_t words[] = {layer->route.channels_last, layer->flip};
    return cvy_is_pooling(p->op) || p->pass == CONVOY_PASS_DW
               ? 0
               : cvy_weight_format(p, "cudnn", words, 2);
}

/* An engine tells its own workspace only once it is built, so prepare() adds that. */
static cvy_candidate candidate_of(const cvy_request *request, const cvy_cudnn_layer *layer,
                                  const cvy_cudnn_config *config)
{
    const cvy_problem *p = request->problem;
    cvy_candidate c = {.seconds = cvy_cudnn_seconds(p, layer, config, &request->machine->gpu),
                       .workspace_bytes = cvy_cudnn_divide_workspace(p, layer, 0).bytes,
                       .packed_bytes = p->pass == CONVOY_PASS_DW ? 0 : layer->w.bytes,
                       .weight_format = weight_format(p, layer),
                       .accuracy = accuracy_of(p, config)};
    name_variant(config, c.variant);
    memcpy(c.choice, config, sizeof *config);
    return c;
}

/* Tensor cores want channels last and the other engines channels first, so a route that converts
 * both tensors to the other layout only has cuDNN convert them back. */
static bool is_detour(const cvy_problem *p, const cvy_cudnn_layer *l, const cvy_cudnn_config *c)
{
    return !l->x_suits && !l->y_suits && !cvy_is_depthwise(p) && c->source == CVY_CUDNN_SUGGESTED &&
           l->route.channels_last != cvy_cudnn_notes(c, CUDNN_NUMERICAL_NOTE_TENSOR_CORE);
}

/* Engines that the heuristic overlooks, and that were seen to win by up to seven times: Winograd
 * for f32, a transform for a long kernel, and tensor cores where it has little to suggest. */
static bool is_overlooked(const cvy_problem *p, const cvy_cudnn_config *c)
{
    if (cvy_cudnn_notes(c, CUDNN_NUMERICAL_NOTE_TENSOR_CORE))
        return c->rank < 2 * CONTENDERS;
    return p->dtype == CONVOY_F32 && p->math != CONVOY_MATH_DIRECT &&
           (cvy_cudnn_notes(c, CUDNN_NUMERICAL_NOTE_WINOGRAD) ||
            (p->kernel[CVY_W] >= LONG_KERNEL && cvy_volume(p->kernel) == p->kernel[CVY_W]));
}

/* From timing all engines on an H100. A pooling has few. A depthwise layer has one good engine,
 * among the first few. A fallback without knobs is an old general engine, which wins only where
 * there is little else. */
static bool contends(const cvy_problem *p, const cvy_cudnn_config *c)
{
    if (cvy_is_pooling(p->op))
        return true;
    if (cvy_is_depthwise(p))
        return c->rank < FEW_CONTENDERS && c->source == CVY_CUDNN_SUGGESTED;
    if (c->source == CVY_CUDNN_PRESENT)
        return !c->compiled && is_overlooked(p, c);
    if (c->source == CVY_CUDNN_FALLBACK && c->knob_count == 0)
        return c->rank < 2;
    return c->rank < (c->compiled ? FEW_CONTENDERS : CONTENDERS);
}

/* Only a check of every engine meets the faulty ones. The `first` is the first of the others. */
static bool is_wanted(const cvy_request *request, const cvy_cudnn_layer *l,
                      const cvy_cudnn_config *c, bool first)
{
    const cvy_problem *p = request->problem;
    if (request->breadth == CVY_EVERY)
        return true;
    /* A format that the caller holds may leave only the detour. */
    if (cvy_cudnn_is_faulty(p, l, c) || (!request->weight_format && is_detour(p, l, c)))
        return false;
    return (first && c->source != CVY_CUDNN_PRESENT) ||
           (request->breadth == CVY_CONTENDERS && contends(p, c));
}

/* Returns how many it offered. */
static int offer_route(const cvy_request *request, cvy_cudnn_route route, cudnnHandle_t handle,
                       cvy_offers *offers)
{
    cvy_cudnn_layer layer;
    if (!cvy_cudnn_lay_out(request->problem, request->given, route, &layer))
        return 0;
    cvy_cudnn_configs configs;
    cvy_cudnn_suggest(request->problem, &layer, handle, request->breadth != CVY_LIKELY, &configs);
    int count = 0, first = 0;
    while (first < configs.count &&
           cvy_cudnn_is_faulty(request->problem, &layer, &configs.all[first]))
        first++;
    for (int i = 0; i < configs.count; i++)
        if (is_wanted(request, &layer, &configs.all[i], i == first)) {
            cvy_candidate c = candidate_of(request, &layer, &configs.all[i]);
            c.faulty = cvy_cudnn_is_faulty(request->problem, &layer, &configs.all[i]);
            cvy_offer(offers, &c);
            count++;
        }
    return count;
}

static int offer_routes(const cvy_request *request, cudnnHandle_t handle, cvy_offers *offers)
{
    int count = 0;
    for (int bits = 0; bits < 16; bits++) {
        const cvy_cudnn_route route = {
            .channels_last = bits & 1, .fused = bits & 2, .cropped = bits & 4, .legacy = bits & 8};
        count += offer_route(request, route, handle, offers);
    }
    return count;
}

static bool accepts_window(const cvy_problem *p, int a, cvy_reason *why)
{
    const int64_t overhang = (p->out[a] - 1) * p->stride[a] + p->kernel[a] - p->pad[a] - p->in[a];
    if (p->kernel[a] > 1 && p->dilation[a] > 1)
        return cvy_decline(why, "dilation is %" PRId64 ", and cuDNN's pooling has none",
                           p->dilation[a]);
    if (p->pad[a] >= p->kernel[a] || overhang >= p->kernel[a])
        return cvy_decline(why, "a window of %" PRId64 " may hold nothing but padding",
                           p->kernel[a]);
    if (p->count_pad && overhang > p->pad_end[a])
        return cvy_decline(why, "with count_pad=1, cuDNN would count what ceil_mode=1 adds");
    return true;
}

static bool accepts(const cvy_problem *p, cvy_reason *why)
{
    for (int a = 0; a < CVY_AXES && cvy_is_pooling(p->op); a++)
        if (!accepts_window(p, a, why))
            return false;
    return true;
}

static bool list(const cvy_request *request, cvy_offers *offers, cvy_reason *why)
{
    cvy_cudnn_loan loan;
    if (!accepts(request->problem, why) ||
        cvy_cudnn_borrow(request->device->index, &loan, why) != CONVOY_OK)
        return false;
    const int count = offer_routes(request, loan.handle, offers);
    cvy_cudnn_return(&loan);
    return count > 0 || cvy_decline(why, "cuDNN has no engine for this layer that its math admits");
}

static convoy_status prepare_bias(const cvy_plan *plan, cvy_cudnn_engine *engine, cvy_reason *why)
{
    const cvy_dw_layer layer = cvy_dw_layer_of(&plan->problem);
    cvy_dw_plan_bias(&layer, &plan->machine->gpu, CVY_DW_BIAS_ROOM, &engine->bias);
    return cvy_dw_find_finish(&layer, 1, &engine->bias, &engine->bias_join, plan->device, why);
}

static convoy_status prepare(cvy_plan *plan, cvy_reason *why)
{
    cvy_cudnn_config config;
    cvy_cudnn_layer layer;
    memcpy(&config, plan->candidate.choice, sizeof config);
    cvy_cudnn_lay_out(&plan->problem, &plan->given, config.route, &layer);
    cvy_cudnn_loan loan;
    convoy_status status = cvy_cudnn_borrow(plan->device->index, &loan, why);
    if (status != CONVOY_OK)
        return status;
    cvy_cudnn_engine *engine = NULL;
    status =
        cvy_cudnn_report(cvy_cudnn_build(&plan->problem, &layer, &config, loan.handle, &engine),
                         CONVOY_ERROR_DECLINED, "build the engine", why);
    cvy_cudnn_return(&loan);
    if (engine && plan->problem.pass == CONVOY_PASS_DW && plan->problem.epilogue.bias &&
        (status = prepare_bias(plan, engine, why)) != CONVOY_OK) {
        cvy_cudnn_release(engine);
        return status;
    }
    plan->state = engine;
    if (engine)
        plan->candidate.workspace_bytes =
            cvy_cudnn_divide_workspace(&plan->problem, &layer, engine->workspace_bytes).bytes;
    return status;
}

static void release(cvy_plan *plan)
{
    cvy_cudnn_release(plan->state);
}

static convoy_status open_module(char *version, size_t capacity, cvy_reason *why)
{
    const size_t v = cudnnGetVersion();
    if (v / VERSION_MAJOR != CUDNN_MAJOR)
        return cvy_fail(why, CONVOY_ERROR_DEVICE, "built for cuDNN %d, but version %zu was loaded",
                        CUDNN_MAJOR, v);
    snprintf(version, capacity, "cuDNN %zu.%zu.%zu", v / VERSION_MAJOR,
             v % VERSION_MAJOR / VERSION_MINOR, v % VERSION_MINOR);
    return CONVOY_OK;
}

static const cvy_solver solver = {
    .name = "cudnn",
    .device = CONVOY_DEVICE_CUDA,
    .vendor = true,
    .capabilities = {CVY_FORWARD | CVY_DATA_GRADIENT | CVY_WEIGHT_GRADIENT,
                     CVY_CONVOLUTIONS | CVY_POOLINGS, CVY_FLOAT_TYPES, CVY_ZERO_PADDING,
                     CVY_BASIC_ACTS, 0},
    .list = list,
    .prepare = prepare,
    .pack = cvy_cudnn_pack,
    .run = cvy_cudnn_run,
    .describe = cvy_cudnn_describe,
    .conversion_share = cvy_cudnn_conversion_share,
    .release = release};

CONVOY_API const cvy_module convoy_module = {.abi = CVY_MODULE_ABI,
                                             .package_version = PACKAGE_VERSION,
                                             .open = open_module,
                                             .solver = &solver};
