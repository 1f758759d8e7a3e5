library_sources += ref/reference.c ref/reference.h ref/bound.c ref/bound.h ref/solvers.c \
	ref/window.c ref/window.h ref/nearby.c ref/nearby.h
library_sources += ref/activation.c ref/activation.h ref/gradient.c ref/gradient.h \
	ref/operands.c ref/operands.h ref/statistics.c ref/statistics.h
library_sources += ref/quantized.c ref/quantized.h
