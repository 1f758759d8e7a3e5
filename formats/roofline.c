/* Rate against operations a byte, on logarithmic axes, under the two ceilings. */
#include "formats/roofline.h"

#include <math.h>

#include "core/text.h"
#include "formats/markup.h"

enum { WIDTH = 900, HEIGHT = 440, LEFT = 70, RIGHT = 20, TOP = 16, BOTTOM = 48 };

/* Whole powers of ten, from low to high. */
typedef struct {
    int low, high;
} decades;

typedef struct {
    decades x, y;
} frame;

static void include(decades *d, double value)
{
    if (!isnormal(value))
        return;
    d->low = (int)fmin(d->low, floor(log10(value) - 0.05));
    d->high = (int)fmax(d->high, ceil(log10(value) + 0.05));
}

static double across(const frame *f, double intensity)
{
    return LEFT + (WIDTH - LEFT - RIGHT) * (log10(intensity) - f->x.low) / (f->x.high - f->x.low);
}

static double down(const frame *f, double gflops)
{
    return TOP + (HEIGHT - TOP - BOTTOM) * (f->y.high - log10(gflops)) / (f->y.high - f->y.low);
}

static frame fit(const cvy_profile *p)
{
    frame f = {{99, -99}, {99, -99}};
    include(&f.x, p->flops / p->bytes_per_second);
    include(&f.y, p->flops / 1e9);
    for (const cvy_profile_row *row = p->rows; row < p->rows + p->count; row++) {
        include(&f.x, row->operations / row->bytes);
        include(&f.y, row->operations / row->seconds / 1e9);
        include(&f.y, row->operations / row->vendor_seconds / 1e9);
    }
    return f;
}

static void write_axes(FILE *out, const frame *f)
{
    for (int power = f->x.low; power <= f->x.high; power++) {
        const double x = across(f, pow(10, power));
        fprintf(out, "<path class=grid d='M%.1f %dV%d'/>", x, TOP, HEIGHT - BOTTOM);
        fprintf(out, "<text x=%.1f y=%d text-anchor=middle>%.10g</text>\n", x, HEIGHT - BOTTOM + 18,
                pow(10, power));
    }
    for (int power = f->y.low; power <= f->y.high; power++) {
        const double y = down(f, pow(10, power));
        fprintf(out, "<path class=grid d='M%d %.1fH%d'/>", LEFT, y, WIDTH - RIGHT);
        fprintf(out, "<text x=%d y=%.1f text-anchor=end>%.10g</text>\n", LEFT - 6, y + 4,
                pow(10, power));
    }
    fprintf(out, "<text x=%d y=%d text-anchor=middle>operations a byte</text>\n", WIDTH / 2,
            HEIGHT - 6);
    fprintf(out,
            "<text transform='translate(12 %d) rotate(-90)' text-anchor=middle>GFLOP/s</text>\n",
            HEIGHT / 2);
}

static void write_roof(FILE *out, const frame *f, const cvy_profile *p)
{
    const double slope = p->bytes_per_second / 1e9, peak = p->flops / 1e9;
    const double start = fmax(pow(10, f->x.low), pow(10, f->y.low) / slope);
    fprintf(out, "<path class=roof d='M%.1f %.1fL%.1f %.1fH%d'/>\n", across(f, start),
            down(f, start * slope), across(f, peak / slope), down(f, peak), WIDTH - RIGHT);
}

/* A point's area follows its share of the time. */
static void write_point(FILE *out, const frame *f, const cvy_profile_row *row, const char *class,
                        double seconds, double total)
{
    const double gflops = row->operations / seconds / 1e9;
    if (!isnormal(gflops))
        return;
    fprintf(out, "<circle class=%s cx=%.1f cy=%.1f r=%.1f><title>", class,
            across(f, row->operations / row->bytes), down(f, gflops),
            3 + 16 * sqrt(seconds / total));
    cvy_write_escaped(out, *row->problem->name ? row->problem->name
                                               : cvy_format(row->problem, false).text);
    fprintf(out, ": %.1f GFLOP/s</title></circle>\n", gflops);
}

void cvy_write_roofline(FILE *out, const cvy_profile *p)
{
    const frame f = fit(p);
    fprintf(out, "<svg viewBox='0 0 %d %d' role=img aria-label='Roofline plot'>\n", WIDTH, HEIGHT);
    write_axes(out, &f);
    write_roof(out, &f, p);
    for (const cvy_profile_row *row = p->rows; row < p->rows + p->count; row++) {
        write_point(out, &f, row, "vendor", row->vendor_seconds, p->total.vendor_seconds);
        write_point(out, &f, row, "ours", row->seconds, p->total.seconds);
    }
    fputs("</svg>\n", out);
}
