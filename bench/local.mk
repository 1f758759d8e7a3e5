tool_sources += bench/advice.c bench/advice.h bench/anatomy.c bench/anatomy.h
tool_sources += bench/ceilings.c bench/ceilings.h bench/clock.c bench/clock.h \
	bench/environment.c bench/environment.h bench/measure.c bench/measure.h bench/rivals.c bench/rivals.h bench/runner.c \
	bench/runner.h bench/steadiness.c bench/steadiness.h

suitesdir = $(pkgdatadir)/suites
dist_suites_DATA = bench/suites/cliffs.txt bench/suites/cpu.txt bench/suites/cpu-training.txt \
	bench/suites/edges.txt bench/suites/gpu.txt bench/suites/headline.txt \
	bench/suites/slow-cpu.txt bench/suites/slow-gpu.txt bench/suites/unfitted.txt \
	bench/suites/windows.txt

# `make bench/scaling` builds the simulation of many cores.
EXTRA_PROGRAMS += bench/scaling
CLEANFILES += bench/scaling
bench_scaling_LDFLAGS = -Wl,--wrap=cvy_parallel_for
