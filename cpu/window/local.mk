library_sources += cpu/window/tile.c cpu/window/tile.h cpu/window/square.h cpu/window/taps.h
library_sources += cpu/window/estimate.c cpu/window/estimate.h
isa_sources += cpu/simd/lanes.h cpu/window/transfer.c cpu/window/transfer.h cpu/window/square.c \
	cpu/window/square_kernel.c cpu/window/square_kernel.h
unit_tests += tests/windows
tests_windows_SOURCES = tests/windows.c $(sweep_sources)
