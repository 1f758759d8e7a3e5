library_sources += dispatch/buffers.c dispatch/buffers.h
library_sources += dispatch/gradient.c dispatch/gradient_fold.c
library_sources += dispatch/child.c dispatch/child.h dispatch/row.c \
	dispatch/api.c dispatch/api.h dispatch/enumerate.c dispatch/enumerate.h \
	dispatch/context.c dispatch/context.h dispatch/explain.c dispatch/explain.h \
	dispatch/modules.c dispatch/modules.h dispatch/plan.c dispatch/plan.h dispatch/planner.c \
	dispatch/planner.h dispatch/quota.c dispatch/quota.h dispatch/resources.c \
	dispatch/resources.h dispatch/solvers.c dispatch/solvers.h dispatch/topology.c \
	dispatch/topology.h dispatch/tuned.c dispatch/tuned.h dispatch/tuning.c dispatch/tuning.h
unit_tests += tests/rewriting
tests_rewriting_SOURCES = tests/rewriting.c $(sweep_sources)
library_sources += dispatch/digest.c
library_sources += dispatch/cost.c dispatch/cost.h
library_sources += dispatch/prologue.c dispatch/statistics.c
