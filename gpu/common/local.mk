cuda_sources += gpu/common/module.c gpu/common/module.h gpu/common/device.c \
	gpu/common/driver.c gpu/common/registry.h gpu/common/access.cuh gpu/common/activation.cuh \
	gpu/common/prologue.cuh gpu/common/common.cuh gpu/common/element.cuh gpu/common/epilogue.cuh \
	gpu/common/mma.cuh gpu/common/padding.cuh gpu/common/peak.cu gpu/common/visit.c \
	gpu/common/visit.h
hopper_sources += gpu/common/peak_hopper.cu gpu/common/hopper.cuh gpu/common/wgmma.cuh

# The CUDA module. libtool appends a bare -fPIC, hence the forwarding flag; automake tracks no
# headers for .cu files, hence -MMD.
if CUDA
pkglib_LTLIBRARIES += convoy_cuda.la
convoy_cuda_la_SOURCES = $(cuda_sources)
if HOPPER
convoy_cuda_la_SOURCES += $(hopper_sources)
endif
convoy_cuda_la_CPPFLAGS = $(AM_CPPFLAGS) $(CUDA_CFLAGS)
convoy_cuda_la_LDFLAGS = $(module_ldflags)
convoy_cuda_la_LIBADD = libcore.la $(CUDA_LIBS)
endif

cuda_objects = $(patsubst %.cu,%.lo,$(filter %.cu,$(cuda_sources) $(hopper_sources)))
$(patsubst %.cu,%.lo,$(filter %.cu,$(hopper_sources))): \
	CUDA_GENCODE = --generate-code=arch=compute_90a,code=sm_90a

# ptxas only remarks that it serialised wgmma, which halves a kernel's speed: under --enable-werror
# that is an error.
.cu.lo:
	$(AM_V_GEN)$(LIBTOOL) $(AM_V_lt) --tag=CC --tag=disable-static --mode=compile $(NVCC) \
	  --forward-unknown-to-host-compiler $(AM_CPPFLAGS) $(CPPFLAGS) -std=c++17 -O2 \
	  -fvisibility=hidden -Wall -Wextra $(if $(WERROR),--Werror=all-warnings) $(CUDA_GENCODE) \
	  -Xfatbin=-compress-all $(NVCCFLAGS) -MMD -MP -MT $@ -MF $(@:.lo=.d) -c -o $@ $< \
	  >$(@:.lo=.remarks) 2>&1; status=$$?; cat $(@:.lo=.remarks) >&2; \
	if grep -q 'wgmma.*serialized' $(@:.lo=.remarks); then \
	  echo "$<: $(if $(WERROR),error,warning): ptxas serialised wgmma" >&2; \
	  $(if $(WERROR),status=1;) fi; \
	rm -f $(@:.lo=.remarks); test $$status = 0 || { rm -f $@; exit $$status; }

-include $(cuda_objects:.lo=.d)
CLEANFILES += $(cuda_objects:.lo=.d)
