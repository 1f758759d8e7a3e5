/* A vendor whose implementations each have one fault, for tests of `convoy verify`. */
#include <signal.h>
#include <stdio.h>

#include "core/arith.h"
#include "core/element.h"
#include "core/module.h"
#include "ref/reference.h"

enum { CRASHES, HANGS, FAILS, FLIPS, ROUNDS, VARIES, LOSES_NAN, SKIPS_A_CHANNEL, SOUND };

static const char *const variants[] = {"crashes", "hangs",     "fails", "flips", "rounds",
                                       "varies",  "loses_nan", "skips", "sound"};

static bool list(const cvy_request *request, cvy_offers *offers, cvy_reason *why)
{
    (void)why;
    for (int i = 0; i < CVY_COUNT(variants); i++) {
        cvy_candidate c = {.seconds = 1 + i,
                           .packed_bytes = cvy_tensor_bytes(request->given, CVY_W_TENSOR),
                           .accuracy.swallows_nan = i == LOSES_NAN,
                           .choice = {i}};
        snprintf(c.variant, sizeof c.variant, "%s", variants[i]);
        cvy_offer(offers, &c);
    }
    return true;
}

static convoy_status pack(const cvy_plan *plan, const void *w, void *packed, void *stream,
                          cvy_reason *why)
{
    (void)stream, (void)why;
    memcpy(packed, w, plan->candidate.packed_bytes);
    for (size_t i = 0; plan->candidate.choice[0] == ROUNDS && i < plan->candidate.packed_bytes / 4;
         i++)
        ((uint32_t *)packed)[i] &= 0xffffe000;
    return CONVOY_OK;
}

static convoy_status run(const cvy_plan *plan, const cvy_args *args, cvy_reason *why)
{
    static int runs;
    const int64_t fault = plan->candidate.choice[0];
    if (fault == CRASHES || fault == HANGS)
        raise(fault == CRASHES ? SIGKILL : SIGSTOP);
    if (fault == FAILS)
        return cvy_fail(why, CONVOY_ERROR_DEVICE, "status <&> 7");
    cvy_reference r = cvy_reference_of(&plan->given, &(convoy_tensors){.x = args->x,
                                                                       .w = args->packed,
                                                                       .residual = args->residual,
                                                                       .scale = args->scale,
                                                                       .bias = args->bias});
    r.problem.flip ^= fault == FLIPS;
    runs++;
    for (int64_t i = 0; i < cvy_view_elements(&r.y); i++) {
        const cvy_point point = cvy_point_at(&r.y, i);
        float y = (float)cvy_reference_at(&r, &point).value;
        y = fault == LOSES_NAN ? fmaxf(y, 0) : fault == VARIES && runs % 2 ? nextafterf(y, 0) : y;
        if (fault != SKIPS_A_CHANNEL || point.at[1] != 2)
            cvy_store(args->y, r.problem.dtype, cvy_point_offset(&r.y, &point), y);
    }
    return CONVOY_OK;
}

static convoy_status open_module(char *version, size_t capacity, cvy_reason *why)
{
    (void)why;
    snprintf(version, capacity, "faulty");
    return CONVOY_OK;
}

static const cvy_solver solver = {"onednn",
                                  CONVOY_DEVICE_CPU,
                                  true,
                                  .capabilities = {CVY_FORWARD, CVY_CONVOLUTIONS | CVY_POOLINGS,
                                                   CVY_FLOAT_TYPES, CVY_MAPPED_PADDINGS,
                                                   CVY_KERNEL_ACTS, 0},
                                  .list = list,
                                  .pack = pack,
                                  .run = run};

CONVOY_API const cvy_module convoy_module = {CVY_MODULE_ABI, PACKAGE_VERSION, open_module,
                                             .solver = &solver};
