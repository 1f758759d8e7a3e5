library_sources += cpu/col2im/col2im.h cpu/col2im/solvers.c
isa_sources += cpu/col2im/gather.c
unit_tests += tests/col2im
tests_col2im_SOURCES = tests/col2im.c $(sweep_sources)
