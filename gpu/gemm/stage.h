/* The widest copies between a tensor and shared memory that a product allows. */
#ifndef CVY_GPU_GEMM_STAGE_H
#define CVY_GPU_GEMM_STAGE_H

#include "gpu/gemm/product.h"

enum { CVY_WIDEST_PIECE = 16 };

typedef struct cvy_access {
    cvy_rows rows;
    int piece_bytes;
    double lines; /* of 128 bytes, that the copy of a stage touches, counting each warp's anew */
} cvy_access;

typedef struct cvy_accesses {
    cvy_access x, y, residual;
} cvy_accesses;

/* For tensors that start at multiples of CVY_WIDEST_PIECE. The residual's rows are those of y. */
cvy_accesses cvy_accesses_of(const cvy_product *p, bool residual);

/* Sets a run's stages, narrowing the pieces to suit its pointers. */
void cvy_lay_stages(cvy_product_run *run, cvy_accesses accesses);

/* Whether a tensor is a matrix to its stage: no window passes its edge, and a thread's pieces in
 * the stage are either 16 bytes of four pixels or evenly spaced rows. Sets stage->pass_offset. */
bool cvy_lay_matrix(const cvy_side *side, const cvy_offsets *o, cvy_stage_layout *stage);

#endif
