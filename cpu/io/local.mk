library_sources += cpu/io/io.h
isa_sources += cpu/io/epilogue.c cpu/io/moments.c cpu/io/moments.h
