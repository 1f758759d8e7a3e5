# The cost model's recorder and fitter. docs/cost-model.md says how to use them.
timings_sources = bench/cost/replay.c bench/cost/replay.h bench/cost/timings.c bench/cost/timings.h
descent_sources = bench/cost/descent.c bench/cost/descent.h $(timings_sources)
stage_sources = bench/cost/stage.c bench/cost/stage.h

EXTRA_PROGRAMS += bench/cost/fit bench/cost/packing bench/cost/record
CLEANFILES += bench/cost/fit bench/cost/packing bench/cost/record
bench_cost_fit_SOURCES = bench/cost/fit.c bench/cost/table.c bench/cost/table.h $(descent_sources)
bench_cost_fit_LDADD = libtools.la libinternal.la
bench_cost_packing_SOURCES = bench/cost/packing.c $(stage_sources)
bench_cost_packing_LDADD = libinternal.la
bench_cost_record_SOURCES = bench/cost/record.c $(stage_sources) $(timings_sources)
bench_cost_record_LDADD = libinternal.la
EXTRA_DIST += bench/cost/best.py bench/cost/layers.py bench/timings

unit_tests += tests/cost
tests_cost_SOURCES = tests/cost.c $(descent_sources)

# Each of these has a table, DEVICE/prices/NAME.c, and timings in bench/timings/.
FITTED = cpu/ice_lake gpu/hopper
.PHONY: refit
refit: bench/cost/fit
	for table in $(FITTED); do bench/cost/fit $(srcdir)/bench/timings/$${table#*/}.txt \
	  $(srcdir)/$${table%/*}/prices/$${table#*/}.c || exit; done
	$(MAKE) bench/cost/fit
	for table in $(FITTED); do \
	  bench/cost/fit $(srcdir)/bench/timings/$${table#*/}-unfitted.txt || exit; done
