library_sources += cpu/simd/vector.h cpu/simd/avx512.h cpu/simd/avx2.h cpu/simd/generic.h \
	cpu/simd/slots.h cpu/simd/typed.h \
	cpu/direct/ahead.c cpu/direct/ahead.h cpu/direct/blocks.c cpu/direct/estimate.c \
	cpu/direct/estimate.h cpu/direct/filter.c cpu/direct/filter.h cpu/direct/epilogue.h \
	cpu/direct/multiply.c cpu/direct/run.c cpu/direct/run.h cpu/direct/scheme.c cpu/direct/scheme.h \
	cpu/direct/shapes.h cpu/direct/solvers.c cpu/direct/sum.h cpu/direct/tiles.h cpu/direct/walk.c cpu/direct/walk.h \
	cpu/direct/window.c cpu/direct/window.h cpu/direct/worker.h cpu/direct/methods.c \
	cpu/direct/methods.h cpu/direct/regions.c cpu/direct/regions.h cpu/direct/pack.c
isa_sources += cpu/direct/gemv.c cpu/direct/gemv.h cpu/direct/tiles.c cpu/direct/dots.c cpu/direct/small_k.c
isa_sources += cpu/direct/transpose.c cpu/direct/transpose.h
unit_tests += tests/direct
tests_direct_SOURCES = tests/direct.c $(sweep_sources)
