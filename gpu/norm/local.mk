cuda_sources += gpu/norm/parameters.h gpu/norm/nest.c gpu/norm/nest.h gpu/norm/ops.c gpu/norm/ops.h \
	gpu/norm/elementwise.c gpu/norm/reductions.c gpu/norm/merge.h gpu/norm/kernels/vectors.cuh \
	gpu/norm/kernels/elementwise.cu gpu/norm/kernels/reduce.cuh gpu/norm/kernels/moments.cu \
	gpu/norm/kernels/channel_norm.cu gpu/norm/kernels/factors.cu
