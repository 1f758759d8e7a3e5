AC_PREREQ([2.69])
AC_INIT([Convoy], [0.1.0], [], [convoy])
AC_CONFIG_AUX_DIR([autotools])
AC_CONFIG_MACRO_DIR([m4])
AC_CONFIG_SRCDIR([include/convoy.h])

# Autoconf deletes core dumps with "rm -f core ...", which fails on the folder core/.
rm() {
  if test "$[1] $[2]" = "-f core"; then shift 2; set -- -f "$[@]"; fi
  command rm "$[@]"
}

AM_INIT_AUTOMAKE([1.15 foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

: "${CFLAGS=-O2 -g}"
AC_PROG_CC
AM_PROG_AR
LT_INIT([dlopen pic-only])
PKG_PROG_PKG_CONFIG
PKG_INSTALLDIR

AM_CONDITIONAL([SHARED], [test "$enable_shared" = yes])

AC_CANONICAL_HOST
AM_CONDITIONAL([X86], [test "$host_cpu" = x86_64])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat warnings as errors])])
AS_IF([test "$enable_werror" = yes], [WERROR=-Werror])
AC_SUBST([WERROR])

AC_ARG_ENABLE([emulated-avx512],
  [AS_HELP_STRING([--enable-emulated-avx512], [for tests only: run the AVX-512 kernels on AVX2])])
AS_IF([test "$enable_emulated_avx512" = yes],
      [AVX512_CFLAGS='-I$(top_srcdir)/tests/avx512 -mavx2 -mfma -Wno-psabi'
       CPPFLAGS="$CPPFLAGS -DCVY_EMULATED_AVX512"],
      [AVX512_CFLAGS='-mavx512f -mavx512vl -mavx512bw -mavx512dq -mfma -mf16c'])
AC_SUBST([AVX512_CFLAGS])

# Under a sanitizer, kernels are not unrolled, and clang leaves modules with undefined symbols.
AS_CASE([$CFLAGS], [*-fsanitize=*], [CPPFLAGS="$CPPFLAGS -DCVY_SANITIZED"],
        [NO_UNDEFINED=-Wl,-z,defs])
AC_SUBST([NO_UNDEFINED])

AC_OPENMP
AS_IF([test -n "$OPENMP_CFLAGS"], [have_openmp=yes],
      [test "$enable_openmp" = yes], [AC_MSG_ERROR([$CC lacks OpenMP (for clang: libomp-dev)])],
      [have_openmp=no])

PKG_CHECK_MODULES([HWLOC], [hwloc >= 2.5], [],
                  [AC_MSG_ERROR([hwloc 2.5 or later is missing (Debian: libhwloc-dev)])])
AC_SEARCH_LIBS([dlopen], [dl])
AC_SEARCH_LIBS([pthread_once], [pthread])
LIBS="-lm $LIBS"

AC_ARG_ENABLE([cli], [AS_HELP_STRING([--disable-cli], [leave out the convoy program])],
              [], [enable_cli=yes])
AS_IF([test "$enable_cli" = yes],
      [PKG_CHECK_MODULES([JANSSON], [jansson >= 2.11], [],
         [AC_MSG_ERROR([the program needs jansson (Debian: libjansson-dev); or use --disable-cli])])])
AM_CONDITIONAL([CLI], [test "$enable_cli" = yes])

PKG_CHECK_MODULES([CMOCKA], [cmocka], [have_cmocka=yes], [have_cmocka="no (needs cmocka)"])
AM_CONDITIONAL([CMOCKA], [test "$have_cmocka" = yes])

CONVOY_CHECK_CUDA
CONVOY_CHECK_CUDNN
CONVOY_CHECK_ONEDNN

AC_CONFIG_FILES([Makefile convoy.pc cmake/convoy-config.cmake cmake/convoy-config-version.cmake])
AC_OUTPUT

cat <<END

Convoy $PACKAGE_VERSION
  prefix    $prefix
  compiler  $CC $CFLAGS
  OpenMP    $have_openmp
  CUDA      $have_cuda
  cuDNN     $have_cudnn
  oneDNN    $have_onednn
  program   $enable_cli
  tests     $have_cmocka
END
