tool_sources += check/graph/generate.c check/graph/generate.h check/graph/reference.c \
	check/graph/reference.h check/graph/trial.c check/graph/trial.h
cli_tests += tests/graph_fusion
tests_graph_fusion_SOURCES = tests/graph_fusion.c tests/graph_fixture.h $(sweep_sources)
