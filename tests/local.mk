# Each test is one cmocka program, tests/NAME.c. Folders add theirs to unit_tests, or to cli_tests
# where they need the program or its parts.
unit_tests += tests/aliases tests/api tests/faults tests/problem_text tests/promises tests/threads
unit_tests += tests/digest
cli_tests += tests/commands tests/files tests/topology

tests_faults_LDFLAGS = -Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=reallocarray \
	-Wl,--wrap=aligned_alloc,--wrap=strdup,--wrap=open_memstream,--wrap=newlocale \
	-Wl,--wrap=hwloc_bitmap_alloc

check_LTLIBRARIES += stale_module.la
stale_module_la_SOURCES = tests/stale_module.c
stale_module_la_LDFLAGS = $(module_ldflags) -rpath /nowhere

EXTRA_PROGRAMS += tests/large bench/gpu_passes
CLEANFILES += tests/large
.PHONY: check-large
check-large: all tests/large
	$(AM_TESTS_ENVIRONMENT) tests/large

if CMOCKA
check_PROGRAMS += $(unit_tests)
if CLI
check_PROGRAMS += $(cli_tests)
test_tools = libtools.la
endif
endif

LDADD = $(test_tools) libinternal.la $(CMOCKA_LIBS)
TESTS = $(check_PROGRAMS)
AM_TESTS_ENVIRONMENT = CONVOY_MODULE_PATH='$(abs_builddir)/.libs' \
	CONVOY_PROGRAM='$(abs_builddir)/convoy' CONVOY_SOURCE='$(abs_srcdir)' HWLOC_PLUGINS_PATH=; \
	ASAN_OPTIONS=allocator_may_return_null=1; \
	export ASAN_OPTIONS HWLOC_PLUGINS_PATH CONVOY_MODULE_PATH CONVOY_PROGRAM CONVOY_SOURCE;
EXTRA_DIST += tests/count.sh tests/fixture.h tests/program.h tests/test.h tests/avx512/immintrin.h

# Any change to a public type or call fails the check. After adding a call, or a field at the end of
# a struct, renew the baseline, from a build for x86-64 with -g.
EXTRA_DIST += tests/libconvoy.abi
.PHONY: abi-baseline abi-check
abi-baseline: libconvoy.la
	abidw --header-file $(srcdir)/include/convoy.h --drop-private-types --exported-interfaces-only \
	  --no-corpus-path --no-comp-dir-path --no-show-locs --no-elf-needed --type-id-style hash \
	  .libs/libconvoy.so >$(srcdir)/tests/libconvoy.abi
abi-check: libconvoy.la
	abidiff --no-added-syms --exported-interfaces-only $(srcdir)/tests/libconvoy.abi \
	  .libs/libconvoy.so
