/* Audits a hand-written 1D convolution, first with a bug and then without.
 *
 *     cc audit.c $(pkg-config --cflags --libs convoy) && ./a.out */
#include <convoy.h>
#include <stdio.h>
#include <stdlib.h>

/* One image in NCHW, with zero padding. The bug reads the kernel backwards. */
static int32_t convolve(void *argument, const convoy_problem *p, const convoy_tensors *tensors)
{
    const int has_bug = *(const int *)argument;
    const float *x = tensors->x, *w = tensors->w;
    float *y = tensors->y;
    const int64_t channels = p->x[1], length = p->x[2], taps = p->w[2];
    int64_t shape[CONVOY_MAX_DIMS];
    if (convoy_problem_output_shape(p, shape) != CONVOY_OK)
        return 1;
    for (int64_t k = 0; k < shape[1]; k++)
        for (int64_t o = 0; o < shape[2]; o++) {
            float sum = tensors->bias[k];
            for (int64_t c = 0; c < channels; c++)
                for (int64_t t = 0; t < taps; t++) {
                    const int64_t i = o + t - p->pad[0], tap = has_bug ? taps - 1 - t : t;
                    if (i >= 0 && i < length)
                        sum += x[c * length + i] * w[(k * channels + c) * taps + tap];
                }
            y[k * shape[2] + o] = sum;
        }
    return 0;
}

static void check(convoy_status status)
{
    if (status != CONVOY_OK) {
        fprintf(stderr, "%s\n", convoy_last_error());
        exit(1);
    }
}

int main(void)
{
    convoy_context *context;
    convoy_problem problem = {.size = sizeof problem};
    check(convoy_context_create(NULL, &context));
    check(convoy_problem_parse("x=1x16x100 w=8x16x5 pad=2 bias=1", &problem));

    int surprises = 0;
    for (int has_bug = 1; has_bug >= 0; has_bug--) {
        convoy_report *report;
        check(convoy_audit(context, &problem, NULL, convolve, &has_bug, &report));
        printf("--- %s the bug\n%s\n", has_bug ? "With" : "Without", report->text);
        surprises += report->ok == has_bug;
        convoy_report_destroy(report);
    }
    convoy_context_destroy(context);
    return surprises;
}
