library_sources += gpu/halo/solvers.c gpu/halo/layer.c gpu/halo/layer.h gpu/halo/tiling.c \
	gpu/halo/tiling.h gpu/halo/cost.c gpu/halo/cost.h gpu/halo/rates.h \
	gpu/halo/search.c gpu/halo/search.h \
	gpu/halo/shortlist.c gpu/halo/shortlist.h gpu/halo/parameters.c gpu/halo/parameters.h \
	gpu/kernels/halo/parameters.h
hopper_sources += gpu/kernels/halo/tf32.cu gpu/kernels/halo/f16.cu gpu/kernels/halo/bf16.cu \
	gpu/kernels/halo/scaled.cu gpu/kernels/halo/split.cu gpu/kernels/halo/pack.cu \
	gpu/kernels/halo/convolve.cuh gpu/kernels/halo/range.cuh gpu/kernels/halo/repair.cuh \
	gpu/kernels/halo/table.cuh gpu/kernels/halo/loader.cuh gpu/kernels/halo/factors.cuh \
	gpu/kernels/halo/block.cuh gpu/kernels/halo/copy.cuh gpu/kernels/halo/stage.cuh \
	gpu/kernels/halo/multiply.cuh gpu/kernels/halo/finish.cuh gpu/kernels/halo/split.cuh \
	gpu/kernels/halo/round.cuh gpu/kernels/halo/hopper.cuh gpu/kernels/halo/wgmma.cuh
