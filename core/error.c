/* Formats reasons. */
#include "core/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void cvy_explain(cvy_reason *why, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(why->text, sizeof why->text, format, arguments);
    va_end(arguments);
}

void cvy_append(cvy_reason *why, const char *format, ...)
{
    const size_t used = strlen(why->text);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(why->text + used, sizeof why->text - used, format, arguments);
    va_end(arguments);
}

void cvy_locate(cvy_reason *why, const char *format, ...)
{
    const cvy_reason cause = *why;
    char place[sizeof why->text / 2];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(place, sizeof place, format, arguments);
    va_end(arguments);
    cvy_explain(why, "%s: %s", place, cause.text);
}
