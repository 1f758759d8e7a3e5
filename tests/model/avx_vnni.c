/* cpu/dot/avx_vnni.c, on the model of its instructions. */
#include "tests/model/instructions.h"

#include "cpu/dot/avx_vnni.c" /* NOLINT(bugprone-suspicious-include) */
