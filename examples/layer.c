/* One fused layer, from start to end.
 *
 *     cc layer.c $(pkg-config --cflags --libs convoy) && ./a.out */
#include <convoy.h>
#include <stdio.h>
#include <stdlib.h>

enum { CHANNELS = 64, SIDE = 56 };

static float x[CHANNELS * SIDE * SIDE], w[CHANNELS * CHANNELS * 3 * 3], bias[CHANNELS];
static float y[CHANNELS * SIDE * SIDE];

static void check(convoy_status status)
{
    if (status != CONVOY_OK) {
        fprintf(stderr, "%s\n", convoy_last_error());
        exit(1);
    }
}

int main(void)
{
    for (size_t i = 0; i < sizeof x / sizeof *x; i++)
        x[i] = 1;
    for (size_t i = 0; i < sizeof w / sizeof *w; i++)
        w[i] = 1.0f / CHANNELS;

    convoy_context *context;
    convoy_plan *plan;
    convoy_problem problem = {.size = sizeof problem};
    convoy_plan_details details = {.size = sizeof details};
    check(convoy_context_create(NULL, &context));
    check(convoy_problem_parse("x=1x64x56x56 w=64x64x3x3 pad=1 bias=1 act=relu", &problem));
    check(convoy_plan_create(context, &problem, NULL, &plan));
    check(convoy_plan_info(plan, &details));

    void *packed = malloc(details.packed_bytes), *workspace = malloc(details.workspace_bytes);
    check(convoy_pack(plan, w, packed, NULL));
    const convoy_run_args args = {.size = sizeof args,
                                  .x = x,
                                  .packed = packed,
                                  .bias = bias,
                                  .y = y,
                                  .workspace = workspace,
                                  .workspace_bytes = details.workspace_bytes};
    check(convoy_run(plan, &args));
    printf("%s: corner %.2f, edge %.2f, inside %.2f\n", details.solver, y[0], y[1], y[SIDE + 1]);

    free(workspace);
    free(packed);
    convoy_plan_destroy(plan);
    convoy_context_destroy(context);
    return 0;
}
