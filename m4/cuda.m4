# Finds nvcc and the static CUDA runtime. Sets have_cuda, NVCC, CUDA_CFLAGS, CUDA_LIBS,
# CUDA_GENCODE and the conditionals CUDA and HOPPER.
AC_DEFUN([CONVOY_CHECK_CUDA], [
AC_ARG_WITH([cuda],
  [AS_HELP_STRING([--with-cuda@<:@=PREFIX@:>@], [build the CUDA kernels (default: if found)])],
  [], [with_cuda=check])
AC_ARG_WITH([cuda-archs],
  [AS_HELP_STRING([--with-cuda-archs=LIST],
    [compute capabilities; the last is also kept as PTX, for newer cards (default: 75,80,90,
     and then 120,100 where nvcc has them)])])
AC_ARG_VAR([NVCC], [CUDA compiler])
AC_ARG_VAR([NVCCFLAGS], [CUDA compiler flags])

have_cuda=no have_hopper=no
AS_IF([test "$with_cuda" != no], [
  AS_CASE([$with_cuda],
    [yes|check], [cuda_path=$PATH$PATH_SEPARATOR/usr/local/cuda/bin],
    [cuda_path=$with_cuda/bin])
  AC_PATH_PROG([cuda_nvcc], [nvcc], [], [$cuda_path])
  : "${NVCC:=$cuda_nvcc}"
  AS_IF([test -n "$cuda_nvcc"], [
    cuda_prefix=`AS_DIRNAME(["$cuda_nvcc"])`
    cuda_prefix=`AS_DIRNAME(["$cuda_prefix"])`
    for cuda_root in "$cuda_prefix" "$cuda_prefix/targets/$host_cpu-linux"; do
      for cuda_lib in "$cuda_root/lib64" "$cuda_root/lib" "$cuda_root/lib/$host_cpu-linux-gnu"; do
        AS_IF([test -f "$cuda_lib/libcudart_static.a" && test -f "$cuda_root/include/cuda.h"],
              [have_cuda=yes; break 2])
      done
    done])
  AS_IF([test "$have_cuda" = no && test "$with_cuda" != check],
        [AC_MSG_ERROR([--with-cuda: found no nvcc with libcudart_static.a in $cuda_path])])])

AS_IF([test "$have_cuda" = yes], [
  test "$cuda_root" = /usr || CUDA_CFLAGS="-isystem $cuda_root/include"
  CUDA_LIBS="-L$cuda_lib -lcudart_static -lstdc++ -ldl -lrt -lpthread"
  AS_IF([test -z "$with_cuda_archs"], [
    with_cuda_archs=75,80,90
    $NVCC --list-gpu-arch | grep -qx compute_120 && with_cuda_archs=$with_cuda_archs,120,100])
  for arch in `echo "$with_cuda_archs" | sed 's/,/ /g; s/sm_//g; s/90a/90/'`; do
    AS_IF([$NVCC --list-gpu-arch | grep -qx "compute_$arch"], [],
          [AC_MSG_ERROR([--with-cuda-archs: $NVCC cannot build for compute capability $arch])])
    test "$arch" = 90 && have_hopper=yes
    cuda_code="$cuda_code --generate-code=arch=compute_$arch,code=sm_$arch"
  done
  CUDA_GENCODE="$cuda_code --generate-code=arch=compute_$arch,code=compute_$arch"
  # An older ptxas serialises wgmma, which halves the speed of those kernels.
  cuda_version=`$NVCC --version | sed -n 's/.*release \(@<:@0-9.@:>@*\).*/\1/p'`
  AS_IF([test "$have_hopper" = yes], [AS_VERSION_COMPARE([$cuda_version], [12.4], [
    have_hopper=no cuda_lacks="; without Hopper's wgmma kernels, which need CUDA 12.4"
    AC_MSG_WARN([CUDA $cuda_version: leaving out Hopper's wgmma kernels, which need 12.4 or later.
An H100 will use the slower kernels of older cards.])])])
  cuda_found=yes
  have_cuda="yes ($cuda_version in $cuda_root; compute capability $with_cuda_archs$cuda_lacks)"])
AC_SUBST([CUDA_CFLAGS]) AC_SUBST([CUDA_LIBS]) AC_SUBST([CUDA_GENCODE])
AM_CONDITIONAL([CUDA], [test "$cuda_found" = yes])
AM_CONDITIONAL([HOPPER], [test "$have_hopper" = yes])
])
