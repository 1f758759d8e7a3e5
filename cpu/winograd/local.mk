library_sources += cpu/winograd/solvers.c cpu/winograd/winograd.c cpu/winograd/state.h cpu/winograd/statistics.c \
	cpu/winograd/transform.c cpu/winograd/transform.h cpu/winograd/tiling.c cpu/winograd/tiling.h \
	cpu/winograd/choose.h cpu/winograd/shapes.c cpu/winograd/blocking.c cpu/winograd/estimate.c \
	cpu/winograd/pack.c cpu/winograd/tasks.c cpu/winograd/together.c cpu/winograd/strip.h cpu/winograd/input.c \
	cpu/winograd/ahead.c cpu/winograd/multiply.c cpu/winograd/output.c cpu/winograd/kernels.h \
	cpu/winograd/uneven.c cpu/winograd/fallback.c cpu/winograd/inspect.c
isa_sources += cpu/winograd/sweep.c cpu/winograd/product.c cpu/winograd/peaks.c \
	cpu/winograd/weights.c cpu/winograd/weights.h
unit_tests += tests/winograd
tests_winograd_SOURCES = tests/winograd.c $(sweep_sources)
