library_sources += cpu/gradient/box.h cpu/gradient/correlation.c cpu/gradient/correlation.h \
	cpu/gradient/estimate.c cpu/gradient/run.c cpu/gradient/scheme.c cpu/gradient/scheme.h \
	cpu/gradient/scratch.c cpu/gradient/scratch.h \
	cpu/gradient/solvers.c cpu/gradient/solvers.h cpu/gradient/task.h cpu/gradient/unpool.c \
	cpu/gradient/unpool.h cpu/gradient/weights.c
isa_sources += cpu/gradient/box.c cpu/gradient/depthwise.c cpu/gradient/direct.c \
	cpu/gradient/in_place.c \
	cpu/gradient/offsets.h cpu/gradient/product.c cpu/gradient/product.h cpu/gradient/sweep.c \
	cpu/gradient/sweep.h cpu/gradient/unpool_kernel.c cpu/gradient/winograd.c

unit_tests += tests/gradients
tests_gradients_SOURCES = tests/gradients.c $(sweep_sources)
