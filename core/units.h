/* Quantities as people read them. */
#ifndef CVY_CORE_UNITS_H
#define CVY_CORE_UNITS_H

typedef struct cvy_quantity {
    char text[32];
} cvy_quantity;

/* Three significant digits and a unit, such as "1.25 ms" and "48.0 KiB". */
cvy_quantity cvy_seconds_text(double seconds);
cvy_quantity cvy_bytes_text(double bytes);

#endif
