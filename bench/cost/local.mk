# The cost model's recorder and fitter. docs/cost-model.md says how to use them.
timings_sources = bench/cost/replay.c bench/cost/replay.h bench/cost/timings.c bench/cost/timings.h
EXTRA_PROGRAMS += bench/cost/record
bench_cost_record_SOURCES = bench/cost/record.c bench/cost/stage.c bench/cost/stage.h \
	$(timings_sources)
EXTRA_PROGRAMS += bench/cost/fit
bench_cost_fit_SOURCES = bench/cost/descent.c bench/cost/descent.h bench/cost/fit.c \
	bench/cost/table.c bench/cost/table.h $(timings_sources)
EXTRA_PROGRAMS += bench/cost/packing
bench_cost_packing_SOURCES = bench/cost/packing.c bench/cost/stage.c bench/cost/stage.h
