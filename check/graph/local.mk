library_sources += check/graph/reference.c check/graph/reference.h check/graph/trial.c \
	check/graph/trial.h
tool_sources += bench/graph.c bench/graph.h
cli_sources += cli/graph.c cli/graph.h
unit_tests += tests/graph_quantized tests/graph_fusion tests/streaming
cli_tests += tests/graph_api
tests_graph_fusion_SOURCES = tests/graph_fusion.c tests/graph_fixture.h tests/random_graph.c \
	tests/random_graph.h $(sweep_sources)
tests_streaming_SOURCES = tests/streaming.c $(sweep_sources)
tests_graph_quantized_SOURCES = tests/graph_quantized.c tests/graph_fixture.h
