library_sources += graph/api.c graph/cap.c graph/cap.h graph/causal.c graph/causal.h \
	graph/constants.c graph/constants.h graph/explain.c graph/format.c graph/fuse.c \
	graph/fuse.h graph/graph.c graph/graph.h graph/kinds.c graph/kinds.h graph/layers.c \
	graph/layers.h graph/lower.c graph/lower.h graph/memory.c graph/memory.h graph/pack.c \
	graph/parse.c graph/patterns.c graph/patterns.h graph/plan.c graph/plan.h graph/program.c \
	graph/program.h graph/quantized.c graph/quantized.h graph/run.c graph/shapes.c \
	graph/shapes.h graph/streaming.c graph/tables.c graph/tables.h graph/text.h graph/types.c \
	graph/types.h graph/views.c graph/views.h
