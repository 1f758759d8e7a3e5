library_sources += cpu/dot/epilogue.h cpu/dot/estimate.c cpu/dot/filter.c cpu/dot/filter.h \
	cpu/dot/instructions.h cpu/dot/kernel.h cpu/dot/kernels.c cpu/dot/lines.c cpu/dot/lines.h \
	cpu/dot/lookup.c cpu/dot/lookup.h cpu/dot/move.h cpu/dot/pool.h cpu/dot/run.c cpu/dot/run.h \
	cpu/dot/scheme.c cpu/dot/scheme.h cpu/dot/simplify.c cpu/dot/slide.h cpu/dot/solvers.c \
	cpu/dot/spans.h cpu/dot/stage.c cpu/dot/stage.h cpu/dot/tile.h cpu/simd/bytes.h
isa_sources += cpu/dot/amx.c cpu/dot/avx512_bf16.c cpu/dot/avx512_vnni.c \
	cpu/dot/avx512_vnni_s16.c cpu/dot/avx_vnni.c cpu/dot/epilogue.c cpu/dot/lookup_kernel.c \
	cpu/dot/move.c cpu/dot/pool.c cpu/dot/s16.c

unit_tests += tests/dot_model tests/quantized
tests_dot_model_SOURCES = tests/dot_model.c tests/model/amx.c tests/model/avx512_bf16.c \
	tests/model/avx512_vnni.c tests/model/avx512_vnni_s16.c tests/model/avx_vnni.c \
	tests/model/instructions.c tests/model/instructions.h $(sweep_sources)
tests_quantized_SOURCES = tests/quantized.c $(sweep_sources)
