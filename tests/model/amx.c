/* cpu/dot/amx.c, on the model of its instructions. */
#include "tests/model/instructions.h"

#include "cpu/dot/amx.c" /* NOLINT(bugprone-suspicious-include) */
