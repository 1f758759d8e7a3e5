/* No CPU solver computes with what it finds in the workspace, even in lanes that it discards. Stale
 * bytes often read as denormals, which make an Intel core tens of times slower. */
#include <fenv.h>

#include "check/generate.h"
#include "core/arith.h"
#include "tests/fixture.h"
#include "tests/sweep.h"

enum { USUAL_PROBLEMS = 150, SIGNALLING_NAN = 0x7fa00000 };

/* Any arithmetic on a signalling NaN raises the flag, and nothing else does on normal data. */
static bool ignores_stale_bytes(sweep *s, cvy_trial *trial, cvy_binding *binding, cvy_reason *why)
{
    (void)s, (void)trial;
    const uint32_t stale = SIGNALLING_NAN;
    char *workspace = binding->args.workspace;
    for (size_t i = -(uintptr_t)workspace % sizeof stale;
         i + sizeof stale <= binding->args.workspace_bytes; i += sizeof stale)
        memcpy(workspace + i, &stale, sizeof stale);
    feclearexcept(FE_INVALID);
    return cvy_binding_run(binding, NULL, why) == CONVOY_OK &&
           (!fetestexcept(FE_INVALID) || cvy_decline(why, "computed with stale workspace"));
}

static void stale_workspace_is_never_an_operand(void **state)
{
    static const char *const layers[] = {
        "x=1x64x14x14 w=24x64x1x1", "x=1x16x20x20 w=16x16x1x1 stride=2",
        "x=1x8x9x21 w=8x8x3x3 pad=1", "op=transposed x=1x4x2x2x64 w=4x8x1x1x3 stride=8x8x1"};
    convoy_context *context = sweep_open_cpu(isa_of(state));
    sweep s = {context, .data = {.kind = CVY_DATA_NORMAL, .budget = 1},
               .check = ignores_stale_bytes};
    for (int i = 0; i < CVY_COUNT(layers); i++) {
        const convoy_problem p = problem_of(layers[i]);
        sweep_problem(&s, &p);
    }
    for (int64_t i = 0; i < sweep_setting("CONVOY_TEST_PROBLEMS", USUAL_PROBLEMS); i++) {
        const convoy_problem p = sweep_draw((uint64_t)sweep_setting("CONVOY_TEST_SEED", 1), i);
        context->machine.cpu.intel_server = i % 2;
        sweep_problem(&s, &p);
    }
    convoy_context_destroy(context);
    sweep_conclude(&s);
}

int main(void)
{
    const struct CMUnitTest tests[] = {AT_EACH_ISA(stale_workspace_is_never_an_operand)};
    setenv("CONVOY_TEST_SOLVER", "cpu.", 1);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
