library_sources += gpu/window/solvers.c gpu/window/window.h gpu/window/tensors.c gpu/window/cost.c \
	gpu/window/weights.c gpu/window/weights.h gpu/window/point.c gpu/window/point.h \
	gpu/window/core.c gpu/window/core.h gpu/window/tiling.c gpu/window/tiling.h \
	gpu/window/tile.c gpu/window/tile.h gpu/window/tile_cost.c gpu/window/tile_search.c \
	gpu/window/strip.c gpu/window/strip.h
cuda_sources += gpu/window/kernels/fold.cuh gpu/window/kernels/pack.cu gpu/window/kernels/point.cu \
	gpu/window/kernels/place.cuh gpu/window/kernels/non_finite.cuh gpu/window/kernels/stage.cuh gpu/window/kernels/epilogue.cuh \
	gpu/window/kernels/tile.cuh gpu/window/kernels/weigh.cu gpu/window/kernels/pool.cu \
	gpu/window/kernels/band.cu gpu/window/kernels/strip.cu
unit_tests += tests/gpu_windows
tests_gpu_windows_SOURCES = tests/gpu_windows.c $(sweep_sources)
