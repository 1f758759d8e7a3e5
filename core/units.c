/* Formats times and sizes. */
#include "core/units.h"

#include <stdio.h>

/* `units` ends with NULL. */
static cvy_quantity scaled(double value, double step, const char *const *units)
{
    cvy_quantity quantity;
    for (; value >= 999.5 && units[1]; units++)
        value /= step;
    const int decimals = value >= 99.95 || value == 0 ? 0 : value >= 9.995 ? 1 : 2;
    snprintf(quantity.text, sizeof quantity.text, "%.*f %s", **units == 'B' ? 0 : decimals, value,
             *units);
    return quantity;
}

cvy_quantity cvy_seconds_text(double seconds)
{
    static const char *const units[] = {"us", "ms", "s", NULL};
    return scaled(seconds * 1e6, 1000, units);
}

cvy_quantity cvy_bytes_text(double bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", NULL};
    return scaled(bytes, 1024, units);
}
