library_sources += cpu/pool/solvers.c cpu/pool/pool.c cpu/pool/pool.h cpu/pool/estimate.c
isa_sources += cpu/pool/reduce.c cpu/pool/reduce.h cpu/pool/patches.h cpu/pool/direct.c \
	cpu/pool/separable.c cpu/pool/window.c cpu/pool/cube.c cpu/pool/square.c cpu/pool/long.c
