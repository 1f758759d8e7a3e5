/* The blocks of the kernels that pack weights for the tensor-core products. */
#ifndef CVY_GPU_GEMM_KERNELS_PACK_H
#define CVY_GPU_GEMM_KERNELS_PACK_H

enum {
    CVY_PRODUCT_PACK_THREADS = 256, /* 16 bytes each, which divides any packed size */
    CVY_SCALE_THREADS = 512,
    CVY_SCALE_K = 8 /* whose scales a block finds */
};

#endif
