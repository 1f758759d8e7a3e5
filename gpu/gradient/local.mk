library_sources += gpu/gradient/solvers.c gpu/gradient/solvers.h gpu/gradient/layer.c \
	gpu/gradient/layer.h gpu/gradient/plain.c gpu/gradient/join.c gpu/gradient/join.h \
	gpu/gradient/tensor.c gpu/gradient/tiling.c gpu/gradient/tiling.h gpu/gradient/search.c \
	gpu/gradient/search.h gpu/gradient/cost.c gpu/gradient/cost.h gpu/gradient/parameters.c \
	gpu/gradient/parameters.h gpu/gradient/pool.c gpu/gradient/pool.h \
	gpu/gradient/kernels/parameters.h gpu/gradient/kernels/product.h
cuda_sources += gpu/gradient/kernels/term.cuh gpu/gradient/kernels/plain.cu \
	gpu/gradient/kernels/join.cu gpu/gradient/kernels/block.cuh gpu/gradient/kernels/items.cuh gpu/gradient/kernels/stage.cuh \
	gpu/gradient/kernels/mma.cu gpu/gradient/kernels/pool.cu
hopper_sources += gpu/gradient/kernels/pipeline.cuh gpu/gradient/kernels/wgmma.cu \
	gpu/gradient/kernels/matrix.cu
unit_tests += tests/gpu_gradients
tests_gpu_gradients_SOURCES = tests/gpu_gradients.c $(sweep_sources)
