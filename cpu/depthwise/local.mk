library_sources += cpu/depthwise/solvers.c cpu/depthwise/tile.c cpu/depthwise/tile.h \
	cpu/depthwise/pool.c cpu/depthwise/pool.h cpu/depthwise/pool_estimate.c \
	cpu/depthwise/depthwise.c cpu/depthwise/depthwise.h cpu/depthwise/layout.c \
	cpu/depthwise/estimate.c cpu/depthwise/square.h
isa_sources += cpu/simd/lanes.h cpu/depthwise/transfer.c cpu/depthwise/transfer.h \
	cpu/depthwise/reduce.c cpu/depthwise/reduce.h cpu/depthwise/pool_patches.h \
	cpu/depthwise/pool_direct.c cpu/depthwise/pool_separable.c cpu/depthwise/pool_window.c \
	cpu/depthwise/slide.c cpu/depthwise/slide.h cpu/depthwise/slide_kernel.h \
	cpu/depthwise/slide_sums.h cpu/depthwise/slide_channels.c cpu/depthwise/slide_pixels.c \
	cpu/depthwise/channels.c cpu/depthwise/pixels.c cpu/depthwise/row.c cpu/depthwise/short.c \
	cpu/depthwise/doubling.c cpu/depthwise/square.c cpu/depthwise/square_kernel.c \
	cpu/depthwise/square_kernel.h cpu/depthwise/pool_cube.c cpu/depthwise/quad.c
unit_tests += tests/windows
tests_windows_SOURCES = tests/windows.c $(sweep_sources)
