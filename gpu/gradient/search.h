/* Finds the best tensor-core tilings of a weight gradient. */
#ifndef CVY_GPU_GRADIENT_SEARCH_H
#define CVY_GPU_GRADIENT_SEARCH_H

#include "gpu/gradient/tiling.h"

enum { CVY_DW_MOST_RANKED = 12 };

/* The quickest first. */
typedef struct cvy_dw_ranking {
    int count, most;
    const cvy_dw_tiling *wanted; /* unless NULL, no other is ranked */
    struct {
        cvy_dw_tiling tiling;
        double seconds;
    } entry[CVY_DW_MOST_RANKED];
} cvy_dw_ranking;

/* Ranks the arrangements of the products, each with a box of usual size. */
void cvy_dw_rank_products(const cvy_dw_setting *setting, cvy_dw_ranking *ranking);

/* Ranks the boxes for one arrangement. */
void cvy_dw_rank_boxes(const cvy_dw_setting *setting, const cvy_dw_tiling *arranged,
                       cvy_dw_ranking *ranking);

#endif
