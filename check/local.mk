library_sources += check/random.h check/scan.c check/scan.h check/data.c check/data.h \
	check/sample.c check/sample.h check/judge.c check/judge.h check/trial.c check/trial.h \
	check/generate.c check/generate.h check/shrink.c check/shrink.h check/audit.c check/audit.h \
	check/margin.c check/margin.h check/uneven.c check/uneven.h check/api.c \
	check/summaries.c check/summaries.h
library_sources += check/quantized.c check/quantized.h check/diagnosis/quantized.c \
	check/diagnosis/quantized.h
library_sources += check/diagnosis/cause.c check/diagnosis/cause.h \
	check/diagnosis/rounding.h check/diagnosis/theory.c check/diagnosis/theory.h \
	check/diagnosis/departure.c check/diagnosis/departure.h check/diagnosis/evidence.c \
	check/diagnosis/evidence.h check/diagnosis/precision.c check/diagnosis/precision.h \
	check/diagnosis/transform.c check/diagnosis/transform.h check/diagnosis/search.c \
	check/diagnosis/search.h check/diagnosis/region.c check/diagnosis/region.h \
	check/diagnosis/screen.c check/diagnosis/screen.h check/diagnosis/map.c \
	check/diagnosis/map.h check/diagnosis/conclude.c check/diagnosis/conclude.h \
	check/diagnosis/diagnose.c check/diagnosis/diagnose.h check/diagnosis/write.c \
	check/diagnosis/computed.c check/diagnosis/computed.h check/diagnosis/fit.c \
	check/diagnosis/fit.h check/diagnosis/permutation.c check/diagnosis/depart.c \
	check/diagnosis/ways.h
tool_sources += formats/junit.c formats/junit.h
cli_sources += cli/diagnose.c cli/verify.c cli/auditor.c cli/auditor.h cli/worker.c cli/worker.h

unit_tests += tests/audit tests/diagnose tests/fitted tests/lookalikes tests/odd_values \
	tests/outliers tests/property tests/workspace tests/reference tests/passes
cli_tests += tests/verify
sweep_sources = tests/sweep.c tests/sweep.h tests/fence.c tests/fence.h
planted_sources = tests/planted.c tests/planted.h
tests_diagnose_SOURCES = tests/diagnose.c $(planted_sources)
tests_fitted_SOURCES = tests/fitted.c $(planted_sources)
tests_lookalikes_SOURCES = tests/lookalikes.c $(planted_sources)
tests_odd_values_SOURCES = tests/odd_values.c $(sweep_sources)
tests_outliers_SOURCES = tests/outliers.c $(planted_sources)
tests_property_SOURCES = tests/property.c $(sweep_sources)
tests_workspace_SOURCES = tests/workspace.c $(sweep_sources)
tests_reference_SOURCES = tests/reference.c $(planted_sources)
tests_passes_SOURCES = tests/passes.c $(planted_sources)
tests_verify_SOURCES = tests/verify.c $(planted_sources)

check_LTLIBRARIES += faulty_module.la
faulty_module_la_SOURCES = tests/faulty_module.c ref/reference.c ref/activation.c ref/gradient.c \
	ref/operands.c ref/quantized.c
faulty_module_la_LIBADD = libcore.la
faulty_module_la_LDFLAGS = $(module_ldflags) -rpath /nowhere
