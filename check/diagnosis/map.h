/* A small picture of where errors lie. */
#ifndef CVY_CHECK_DIAGNOSIS_MAP_H
#define CVY_CHECK_DIAGNOSIS_MAP_H

#include <stdio.h>

#include "check/diagnosis/evidence.h"

enum { CVY_MAP_ROWS = 8, CVY_MAP_COLUMNS = 32 };

/* For each of y's other axes, a grid of that axis against the last. */
typedef struct cvy_map {
    cvy_view y;
    unsigned char levels[CONVOY_MAX_DIMS - 1][CVY_MAP_ROWS][CVY_MAP_COLUMNS];
} cvy_map;

/* From e->readings. */
void cvy_map_fill(cvy_map *map, const cvy_evidence *e);

void cvy_map_draw(const cvy_map *map, FILE *out);

#endif
