library_sources += graph/api.c graph/constants.c graph/constants.h graph/explain.c graph/format.c \
	graph/fuse.c graph/fuse.h graph/graph.c graph/graph.h graph/kinds.c graph/kinds.h \
	graph/layers.c graph/layers.h graph/lower.c graph/memory.c graph/pack.c graph/parse.c \
	graph/plan.c graph/plan.h graph/program.c graph/program.h graph/run.c graph/shapes.c \
	graph/shapes.h graph/text.h graph/views.c graph/views.h \
	graph/patterns.c graph/patterns.h graph/lower.h graph/memory.h graph/cap.c graph/cap.h \
	graph/causal.c graph/causal.h graph/streaming.c
library_sources += graph/quantized.c graph/quantized.h
library_sources += graph/tables.c graph/tables.h
