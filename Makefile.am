# One non-recursive build. Each folder's local.mk adds its files to the lists below.
ACLOCAL_AMFLAGS = -I m4

AM_CPPFLAGS = -I$(top_srcdir) -I$(top_srcdir)/include -D_GNU_SOURCE \
	-DCVY_MODULE_DIR='"$(pkglibdir)"' $(HWLOC_CFLAGS) $(JANSSON_CFLAGS)
AM_CFLAGS = -std=c11 -Wall -Wextra -Wshadow -Wvla $(WERROR) -fvisibility=hidden $(OPENMP_CFLAGS)
# Each file is compiled once, as position-independent code, which the static library takes too.
AM_LIBTOOLFLAGS = --tag=disable-static
DEFS = -DPACKAGE_VERSION='"$(PACKAGE_VERSION)"'

# linked into the library and into each module
core_sources =
# the rest of the library
library_sources =
# microkernels, compiled once for each instruction set
isa_sources =
# what only the program and the tests use
tool_sources =
cli_sources =
# the CUDA module, for every compute capability
cuda_sources =
# the CUDA module, for sm_90a alone
hopper_sources =
unit_tests =
cli_tests =

include_HEADERS = include/convoy.h
pkgconfig_DATA = convoy.pc
cmakedir = $(libdir)/cmake/convoy
cmake_DATA = cmake/convoy-config.cmake cmake/convoy-config-version.cmake
pkglib_LTLIBRARIES =
noinst_LTLIBRARIES = libcore.la libinternal.la libisa_generic.la
check_LTLIBRARIES =
check_PROGRAMS =
EXTRA_PROGRAMS =
EXTRA_DIST = CHANGELOG.md LICENSE README.md quickstart
CLEANFILES =
DISTCLEANFILES =
module_ldflags = -module -avoid-version -shared $(NO_UNDEFINED) -Wl,--exclude-libs,ALL

include core/local.mk
include ref/local.mk
include cpu/local.mk
include cpu/io/local.mk
include cpu/norm/local.mk
include cpu/direct/local.mk
include cpu/winograd/local.mk
include cpu/window/local.mk
include cpu/pool/local.mk
include cpu/depthwise/local.mk
include cpu/col2im/local.mk
include cpu/dot/local.mk
include cpu/gradient/local.mk
include cpu/onednn/local.mk
include gpu/local.mk
include gpu/gemm/local.mk
include gpu/halo/local.mk
include gpu/window/local.mk
include gpu/gradient/local.mk
include gpu/norm/local.mk
include gpu/common/local.mk
include gpu/cudnn/local.mk
include dispatch/local.mk
include graph/local.mk
include check/local.mk
include check/graph/local.mk
include bench/local.mk
include plugins/onnxruntime/local.mk
include formats/local.mk
include formats/import/local.mk
include cli/local.mk
include tests/local.mk
include bench/cost/local.mk
include tests/fuzz/local.mk
include examples/local.mk
include python/local.mk
include docs/local.mk

libcore_la_SOURCES = $(core_sources)

# All of the library, with its symbols in reach of the program and the tests.
libinternal_la_SOURCES = $(library_sources)
libinternal_la_LIBADD = libcore.la libisa_generic.la $(HWLOC_LIBS)

# Microkernels keep their accumulators in registers only when optimised, and -std=c11 would stop
# the compiler from fusing the multiplications and additions of Winograd's transforms.
isa_cflags = $(AM_CFLAGS) -O2 -ffp-contract=fast
libisa_generic_la_SOURCES = $(isa_sources)
libisa_generic_la_CFLAGS = $(isa_cflags)
if X86
noinst_LTLIBRARIES += libisa_avx2.la libisa_avx512.la
libinternal_la_LIBADD += libisa_avx2.la libisa_avx512.la
libisa_avx2_la_SOURCES = $(isa_sources)
libisa_avx2_la_CFLAGS = $(isa_cflags) -DCVY_BUILD_AVX2 -mavx2 -mfma -mf16c
libisa_avx512_la_SOURCES = $(isa_sources)
libisa_avx512_la_CFLAGS = $(isa_cflags) -DCVY_BUILD_AVX512 $(AVX512_CFLAGS)
endif

lib_LTLIBRARIES = libconvoy.la
libconvoy_la_SOURCES =
libconvoy_la_LIBTOOLFLAGS =
libconvoy_la_LIBADD = libinternal.la
libconvoy_la_LDFLAGS = -version-info 0:0:0 -no-undefined

if CLI
noinst_LTLIBRARIES += libtools.la
libtools_la_SOURCES = $(tool_sources)
libtools_la_LIBADD = $(JANSSON_LIBS)
bin_PROGRAMS = convoy
convoy_SOURCES = $(cli_sources)
convoy_LDADD = libtools.la libinternal.la
endif
