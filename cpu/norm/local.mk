library_sources += cpu/norm/blocks.c cpu/norm/blocks.h cpu/norm/norm.c cpu/norm/norm.h
isa_sources += cpu/norm/channel_norm.c
unit_tests += tests/tensor_ops
