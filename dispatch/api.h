/* What every public call does at the boundary. */
#ifndef CVY_DISPATCH_API_H
#define CVY_DISPATCH_API_H

#include "core/error.h"

/* Returns the status, and after a failure keeps the reason for convoy_last_error(). */
convoy_status cvy_publish(convoy_status status, const cvy_reason *why);

/* Copies a caller's struct, which starts with its size, into one of today's size. Fields that an
 * older caller lacks become zero, and so does everything for NULL. A newer caller's extra fields
 * must be zero. */
convoy_status cvy_take_struct(const char *type, const void *callers, void *ours, size_t size,
                              cvy_reason *why);

/* Copies as much of our struct as the caller's has room for. */
convoy_status cvy_give_struct(const char *type, const void *ours, size_t size, void *callers,
                              cvy_reason *why);

/* cvy_take_struct() and cvy_normalise(). */
convoy_status cvy_take_problem(const convoy_problem *callers, convoy_problem *normal,
                               cvy_reason *why);

/* Where `status` says that `ours` was made, hands it over as snprintf does, with the capacity that
 * all of it needs in *needed, and frees it. Returns the status. */
convoy_status cvy_give_text(convoy_status status, char *ours, char *text, size_t capacity,
                            size_t *needed);

/* Refuses a NULL argument of a public call. */
#define CVY_REQUIRE(argument)                                                                      \
    do {                                                                                           \
        if (!(argument))                                                                           \
            return cvy_missing(__func__, #argument);                                               \
    } while (0)

convoy_status cvy_missing(const char *function, const char *argument);

#endif
