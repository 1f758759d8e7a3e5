cli_tests += tests/vendors

if ONEDNN
pkglib_LTLIBRARIES += convoy_onednn.la
convoy_onednn_la_SOURCES = cpu/onednn/api.c cpu/onednn/api.h cpu/onednn/build.c \
	cpu/onednn/backward.c cpu/onednn/builder.c cpu/onednn/builder.h \
	cpu/onednn/estimate.c cpu/onednn/estimate.h cpu/onednn/library.c cpu/onednn/library.h \
	cpu/onednn/pipeline.h cpu/onednn/run.c cpu/onednn/search.c cpu/onednn/search.h \
	cpu/onednn/quantized.c cpu/onednn/quantized.h cpu/onednn/solver.c
convoy_onednn_la_CPPFLAGS = $(AM_CPPFLAGS) $(ONEDNN_CFLAGS)
convoy_onednn_la_LDFLAGS = $(module_ldflags)
convoy_onednn_la_LIBADD = libcore.la $(ONEDNN_LIBS)
endif
