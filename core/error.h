/* Reasons for a failure or a refusal, passed up by argument so that modules can give them too. */
#ifndef CVY_CORE_ERROR_H
#define CVY_CORE_ERROR_H

#include <stdbool.h>

#include "convoy.h"

#define CVY_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

typedef struct cvy_reason {
    char text[512];
} cvy_reason;

void cvy_explain(cvy_reason *why, const char *format, ...) CVY_PRINTF(2);

void cvy_append(cvy_reason *why, const char *format, ...) CVY_PRINTF(2);

/* Puts "<formatted>: " before the reason. */
void cvy_locate(cvy_reason *why, const char *format, ...) CVY_PRINTF(2);

/* These give the reason and evaluate to what the caller returns. They are macros so that static
 * analysis sees that value. */
#define cvy_decline(why, ...) (cvy_explain(why, __VA_ARGS__), false)
#define cvy_fail(why, status, ...) (cvy_explain(why, __VA_ARGS__), (status))
#define cvy_invalid(why, ...) cvy_fail(why, CONVOY_ERROR_INVALID, __VA_ARGS__)
#define cvy_no_memory(why, what) cvy_fail(why, CONVOY_ERROR_MEMORY, "out of memory for %s", what)

#endif
