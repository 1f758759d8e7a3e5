library_sources += gpu/gemm/solvers.c gpu/gemm/solvers.h gpu/gemm/plain.c gpu/gemm/plain.h \
	gpu/gemm/product.h gpu/gemm/lower.c gpu/gemm/lower.h gpu/gemm/stage.c gpu/gemm/stage.h \
	gpu/gemm/tiling.c gpu/gemm/tiling.h gpu/gemm/cost.c gpu/gemm/tensor.c \
	gpu/gemm/linear.c gpu/gemm/linear.h gpu/gemm/kernels/linear.h gpu/gemm/kernels/pack.h
cuda_sources += gpu/gemm/kernels/plain.cu gpu/gemm/kernels/pack.cu gpu/gemm/kernels/mma.cu \
	gpu/gemm/kernels/small.cu gpu/gemm/kernels/copy.cuh \
	gpu/gemm/kernels/epilogue.cuh gpu/gemm/kernels/index.cuh gpu/gemm/kernels/mma.cuh \
	gpu/gemm/kernels/repair.cuh gpu/gemm/kernels/sweep.cuh gpu/gemm/kernels/warpgroup.cuh \
	gpu/gemm/kernels/prologue.cuh
hopper_sources += gpu/gemm/kernels/gather.cu gpu/gemm/kernels/stem.cu gpu/gemm/kernels/matrix.cu \
	gpu/gemm/kernels/lean.cu gpu/gemm/kernels/matrix.cuh gpu/gemm/kernels/wgmma.cuh \
	gpu/gemm/kernels/linear.cu
unit_tests += tests/gpu_gemm tests/gpu_products
tests_gpu_products_SOURCES = tests/gpu_products.c $(sweep_sources)
