/* Each cell shows the worst of its outputs. */
#include "check/diagnosis/map.h"

#include <inttypes.h>

#include "check/judge.h"
#include "core/arith.h"

static const char marks[] = " .123456789N";

static unsigned char level(const cvy_reading *r)
{
    if (!isfinite(r->got - r->value))
        return r->state == CVY_RIGHT ? 1 : sizeof marks - 2;
    const double ratio = r->got == r->value ? 0 : fabs(r->got - r->value) / r->usual_error;
    return (unsigned char)(1 + fmax(r->state != CVY_RIGHT, fmin(log10(ratio), 9)));
}

static int64_t bin_width(int64_t size, int64_t bins)
{
    return cvy_ceil_div(size, bins);
}

void cvy_map_fill(cvy_map *map, const cvy_evidence *e)
{
    *map = (cvy_map){.y = e->stated.y};
    const int last = map->y.dims - 1;
    for (int64_t i = 0; i < e->count; i++) {
        const int64_t *at = e->points[i].at;
        const int64_t column = at[last] / bin_width(map->y.size[last], CVY_MAP_COLUMNS);
        for (int d = 0; d < last; d++) {
            unsigned char *cell =
                &map->levels[d][at[d] / bin_width(map->y.size[d], CVY_MAP_ROWS)][column];
            *cell = (unsigned char)cvy_max(*cell, level(&e->readings[i]));
        }
    }
}

static void draw_grid(const cvy_map *map, int d, FILE *out)
{
    const int64_t size = map->y.size[d], height = bin_width(size, CVY_MAP_ROWS);
    const int64_t length = map->y.size[map->y.dims - 1];
    const int64_t columns = cvy_ceil_div(length, bin_width(length, CVY_MAP_COLUMNS));
    for (int64_t first = 0; first < size; first += height) {
        const int64_t last = cvy_min(first + height, size) - 1;
        int written = fprintf(out, "  %c=%" PRId64, cvy_axis_name(map->y.dims, d), first);
        if (last > first)
            written += fprintf(out, "..%" PRId64, last);
        fprintf(out, "%*s|", (int)cvy_max(16 - written, 1), "");
        for (int64_t column = 0; column < columns; column++)
            fputc(marks[map->levels[d][first / height][column]], out);
        fputs("|\n", out);
    }
}

void cvy_map_draw(const cvy_map *map, FILE *out)
{
    const int last = map->y.dims - 1;
    fprintf(out, "%16s w=0..%" PRId64 "\n", "", map->y.size[last] - 1);
    for (int d = 0, drawn = 0; d < last; d++)
        if (d == 1 || map->y.size[d] > 1) {
            fputs(drawn++ ? "\n" : "", out);
            draw_grid(map, d, out);
        }
    fputs("  A dot is plain rounding, a digit d is 10^d times that, and N is a wrong NaN or\n"
          "  infinity. Each cell shows its worst output.\n",
          out);
}
