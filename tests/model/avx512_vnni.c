/* cpu/dot/avx512_vnni.c, on the model of its instructions. */
#include "tests/model/instructions.h"

#include "cpu/dot/avx512_vnni.c" /* NOLINT(bugprone-suspicious-include) */
