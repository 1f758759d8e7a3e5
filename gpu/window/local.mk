library_sources += gpu/window/solvers.c gpu/window/window.h gpu/window/tensors.c gpu/window/cost.c \
	gpu/window/rates.h gpu/window/weights.c gpu/window/weights.h gpu/window/point.c gpu/window/point.h \
	gpu/window/core.c gpu/window/core.h gpu/window/tiling.c gpu/window/tiling.h \
	gpu/window/tile.c gpu/window/tile.h gpu/window/tile_cost.c gpu/window/tile_search.c
cuda_sources += gpu/kernels/window/fold.cuh gpu/kernels/window/pack.cu gpu/kernels/window/point.cu \
	gpu/kernels/window/place.cuh gpu/kernels/window/non_finite.cuh gpu/kernels/window/stage.cuh gpu/kernels/window/drain.cuh \
	gpu/kernels/window/tile.cuh gpu/kernels/window/weigh.cu gpu/kernels/window/pool.cu \
	gpu/kernels/window/band.cu
unit_tests += tests/gpu_windows
tests_gpu_windows_SOURCES = tests/gpu_windows.c $(sweep_sources)
