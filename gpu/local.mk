library_sources += gpu/driver.h gpu/divider.h gpu/launch.c gpu/launch.h gpu/occupancy.c \
	gpu/occupancy.h gpu/catalogue.c gpu/catalogue.h gpu/peak.c gpu/peak.h
library_sources += gpu/fusion.c gpu/fusion.h
library_sources += gpu/prices.h gpu/prices/generic.c gpu/prices/hopper.c gpu/variant.h
unit_tests += tests/gpu_module
unit_tests += tests/gpu_plans
tests_gpu_plans_SOURCES = tests/gpu_plans.c $(sweep_sources)
unit_tests += tests/gpu_ranges
tests_gpu_ranges_SOURCES = tests/gpu_ranges.c $(sweep_sources)
