/* What the fuzzers share. Each is one libFuzzer program; `make fuzz` builds and runs them. */
#ifndef CVY_TESTS_FUZZ_FUZZ_H
#define CVY_TESTS_FUZZ_FUZZ_H

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define fuzz_require(condition)                                                                    \
    ((condition) ? (void)0                                                                         \
                 : (fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition), abort()))

static inline FILE *fuzz_open(const uint8_t *data, size_t size)
{
    FILE *file = fmemopen((void *)data, size, "r");
    fuzz_require(file);
    return file;
}

#endif
