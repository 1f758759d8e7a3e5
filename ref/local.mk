library_sources += ref/reference.c ref/reference.h ref/bound.c ref/bound.h ref/solvers.c \
	ref/window.c ref/window.h ref/nearby.c ref/nearby.h
