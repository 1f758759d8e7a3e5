/* Any function of one byte, by a table. */
#ifndef CVY_CPU_DOT_LOOKUP_H
#define CVY_CPU_DOT_LOOKUP_H

#include "core/device.h"
#include "core/shape.h"
#include "cpu/isa.h"

enum { CVY_BYTE_VALUES = 256 };

/* y = table[x], for views of one shape. */
typedef struct cvy_lookup {
    const uint8_t *table, *x;
    uint8_t *y;
    const cvy_view *x_view, *y_view;
} cvy_lookup;

void cvy_cpu_look_up(const cvy_device *cpu, const cvy_lookup *op);

typedef struct cvy_lookup_ops {
    void (*run)(const uint8_t *table, const uint8_t *x, uint8_t *y, int64_t count);
} cvy_lookup_ops;

CVY_ISA_DECLARE(cvy_lookup_ops, cvy_lookups);

#endif
