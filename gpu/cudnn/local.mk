if CUDNN
pkglib_LTLIBRARIES += convoy_cudnn.la
convoy_cudnn_la_SOURCES = gpu/cudnn/backend.c gpu/cudnn/backend.h gpu/cudnn/describe.c \
	gpu/cudnn/describe.h gpu/cudnn/engine.c gpu/cudnn/engine.h gpu/cudnn/estimate.c \
	gpu/cudnn/estimate.h gpu/cudnn/graph.c gpu/cudnn/graph.h gpu/cudnn/route.c gpu/cudnn/route.h \
	gpu/cudnn/run.c gpu/cudnn/run.h gpu/cudnn/solver.c gpu/cudnn/faults.c \
	gpu/cudnn/faults.h gpu/common/visit.c gpu/common/visit.h gpu/launch.c gpu/gradient/join.c \
	gpu/gradient/layer.c
convoy_cudnn_la_CPPFLAGS = $(AM_CPPFLAGS) $(CUDNN_CFLAGS) $(CUDA_CFLAGS)
convoy_cudnn_la_LDFLAGS = $(module_ldflags)
convoy_cudnn_la_LIBADD = libcore.la $(CUDNN_LIBS) $(CUDA_LIBS)
endif
