/* cpu/dot/avx512_bf16.c, on the model of its instructions. */
#include "tests/model/instructions.h"

#include "cpu/dot/avx512_bf16.c" /* NOLINT(bugprone-suspicious-include) */
