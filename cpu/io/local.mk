library_sources += cpu/io/fusion.c cpu/io/fusion.h cpu/io/io.h
isa_sources += cpu/io/activate.c cpu/io/activate.h cpu/io/activation.h cpu/io/blocked_epilogue.c \
	cpu/io/blocked_loader.c cpu/io/copy.c cpu/io/copy.h cpu/io/epilogue.c cpu/io/loader.c \
	cpu/io/moments.c cpu/io/moments.h cpu/io/paths.h
EXTRA_DIST += cpu/io/fit_activations.py
unit_tests += tests/io tests/cpu_fusion
tests_cpu_fusion_SOURCES = tests/cpu_fusion.c $(sweep_sources)
