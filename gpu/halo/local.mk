library_sources += gpu/halo/solvers.c gpu/halo/layer.c gpu/halo/layer.h gpu/halo/tiling.c \
	gpu/halo/tiling.h gpu/halo/cost.c gpu/halo/cost.h \
	gpu/halo/search.c gpu/halo/search.h \
	gpu/halo/shortlist.c gpu/halo/shortlist.h gpu/halo/parameters.c gpu/halo/parameters.h \
	gpu/halo/kernels/parameters.h gpu/halo/kernels/pack.h
hopper_sources += gpu/halo/kernels/tf32.cu gpu/halo/kernels/f16.cu gpu/halo/kernels/bf16.cu \
	gpu/halo/kernels/scaled.cu gpu/halo/kernels/split.cu gpu/halo/kernels/pack.cu \
	gpu/halo/kernels/convolve.cuh gpu/halo/kernels/range.cuh gpu/halo/kernels/repair.cuh \
	gpu/halo/kernels/table.cuh gpu/halo/kernels/loader.cuh gpu/halo/kernels/factors.cuh \
	gpu/halo/kernels/block.cuh gpu/halo/kernels/copy.cuh gpu/halo/kernels/stage.cuh \
	gpu/halo/kernels/multiply.cuh gpu/halo/kernels/epilogue.cuh gpu/halo/kernels/split.cuh \
	gpu/halo/kernels/round.cuh gpu/halo/kernels/moments.cuh
