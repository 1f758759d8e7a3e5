# CONVOY_CHECK_VENDOR(option, VARIABLE, header, library, function, default prefix)
# Sets have_<option>, <VARIABLE>_CFLAGS, <VARIABLE>_LIBS and the conditional <VARIABLE>.
AC_DEFUN([CONVOY_CHECK_VENDOR], [
have_$1=no
AS_IF([test "$with_$1" != no], [
  AS_CASE([$with_$1], [yes|check], [vendor_prefix=$6], [vendor_prefix=$with_$1])
  $2_LIBS=-l$4
  AS_IF([test -n "$vendor_prefix" && test "$vendor_prefix" != /usr], [
    $2_CFLAGS="-isystem $vendor_prefix/include"
    for vendor_lib in "$vendor_prefix/lib64" "$vendor_prefix/lib"; do
      test -f "$vendor_lib/lib$4.so" &&
        $2_LIBS="-L$vendor_lib -Wl,--enable-new-dtags,-rpath,$vendor_lib -l$4"
    done])
  vendor_cppflags=$CPPFLAGS vendor_libs=$LIBS
  CPPFLAGS="$CPPFLAGS $$2_CFLAGS $CUDA_CFLAGS" LIBS="$$2_LIBS $LIBS"
  AC_MSG_CHECKING([for $3 and lib$4])
  AC_LINK_IFELSE([AC_LANG_PROGRAM([[#include <$3>]], [[return !$5();]])], [have_$1=yes])
  AC_MSG_RESULT([$have_$1])
  CPPFLAGS=$vendor_cppflags LIBS=$vendor_libs
  AS_IF([test "$have_$1" = no && test "$with_$1" != check],
        [AC_MSG_ERROR([--with-$1: cannot build against $3 and lib$4; config.log has the cause])])])
AC_SUBST([$2_CFLAGS]) AC_SUBST([$2_LIBS])
AM_CONDITIONAL([$2], [test "$have_$1" = yes])
])

AC_DEFUN([CONVOY_CHECK_ONEDNN], [
AC_ARG_WITH([onednn],
  [AS_HELP_STRING([--with-onednn@<:@=PREFIX@:>@], [build the oneDNN module (default: if found)])],
  [], [with_onednn=check])
CONVOY_CHECK_VENDOR([onednn], [ONEDNN], [oneapi/dnnl/dnnl.h], [dnnl], [dnnl_version], [])
])

AC_DEFUN([CONVOY_CHECK_CUDNN], [
AC_ARG_WITH([cudnn],
  [AS_HELP_STRING([--with-cudnn@<:@=PREFIX@:>@], [build the cuDNN 9 module (default: if found)])],
  [], [with_cudnn=check])
AS_IF([test "$cuda_found" != yes], [
  AS_CASE([$with_cudnn], [no|check], [with_cudnn=no], [AC_MSG_ERROR([--with-cudnn needs CUDA])])])
CONVOY_CHECK_VENDOR([cudnn], [CUDNN], [cudnn_graph.h], [cudnn], [cudnnGetVersion], [$cuda_prefix])
])
