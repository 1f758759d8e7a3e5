library_sources += gpu/gemm/solvers.c gpu/gemm/solvers.h gpu/gemm/plain.c gpu/gemm/plain.h \
	gpu/gemm/product.h gpu/gemm/lower.c gpu/gemm/lower.h gpu/gemm/slab.c gpu/gemm/slab.h \
	gpu/gemm/tiling.c gpu/gemm/tiling.h gpu/gemm/cost.c gpu/gemm/tensor.c
cuda_sources += gpu/kernels/gemm/plain.cu gpu/kernels/gemm/pack.cu gpu/kernels/gemm/mma.cu \
	gpu/kernels/gemm/small.cu gpu/kernels/gemm/access.cuh gpu/kernels/gemm/copy.cuh \
	gpu/kernels/gemm/finish.cuh gpu/kernels/gemm/index.cuh gpu/kernels/gemm/mma.cuh \
	gpu/kernels/gemm/repair.cuh gpu/kernels/gemm/sweep.cuh gpu/kernels/gemm/team.cuh
hopper_sources += gpu/kernels/gemm/gather.cu gpu/kernels/gemm/stem.cu gpu/kernels/gemm/matrix.cu \
	gpu/kernels/gemm/lean.cu gpu/kernels/gemm/matrix.cuh gpu/kernels/gemm/wgmma.cuh
unit_tests += tests/gpu_gemm tests/gpu_products
tests_gpu_products_SOURCES = tests/gpu_products.c $(sweep_sources)
