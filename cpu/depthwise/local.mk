library_sources += cpu/depthwise/solvers.c cpu/depthwise/depthwise.c cpu/depthwise/depthwise.h \
	cpu/depthwise/layout.c cpu/depthwise/estimate.c
isa_sources += cpu/depthwise/slide.c cpu/depthwise/slide.h cpu/depthwise/slide_kernel.h \
	cpu/depthwise/slide_sums.h cpu/depthwise/slide_channels.c cpu/depthwise/slide_pixels.c \
	cpu/depthwise/channels.c cpu/depthwise/pixels.c cpu/depthwise/row.c cpu/depthwise/short.c \
	cpu/depthwise/doubling.c cpu/depthwise/square.c cpu/depthwise/tile_2x2.c
