ort = plugins/onnxruntime
if SHARED
pkglib_LTLIBRARIES += convoy_onnxruntime.la
convoy_onnxruntime_la_SOURCES = \
	$(ort)/abi.h $(ort)/api.c $(ort)/api.h $(ort)/axes.c $(ort)/axes.h \
	$(ort)/compute.c $(ort)/compute.h \
	$(ort)/elementwise.c $(ort)/factory.c $(ort)/form.c $(ort)/form.h $(ort)/gates.c \
	$(ort)/layers.c $(ort)/model.c $(ort)/model.h $(ort)/movement.c $(ort)/norms.c \
	$(ort)/operands.c $(ort)/operands.h $(ort)/operators.h $(ort)/part.c $(ort)/part.h \
	$(ort)/partition.c $(ort)/partition.h $(ort)/plans.c $(ort)/plans.h $(ort)/provider.c \
	$(ort)/provider.h $(ort)/quantized.c $(ort)/quantized.h \
	$(ort)/report.c $(ort)/report.h $(ort)/resampling.c $(ort)/session.c \
	$(ort)/session.h $(ort)/sizes.c $(ort)/sizes.h $(ort)/translate.c $(ort)/translate.h \
	$(ort)/unit.c $(ort)/unit.h
# It finds the library in the folder above its own, wherever the two are moved.
convoy_onnxruntime_la_LDFLAGS = $(module_ldflags) -Wl,-rpath,'$$ORIGIN/..'
convoy_onnxruntime_la_LIBADD = libconvoy.la
endif

# Installing links the plug-in again, against the installed library. A literal target here would
# replace Automake's rule.
install_modules = install-pkglibLTLIBRARIES
$(install_modules): install-libLTLIBRARIES
