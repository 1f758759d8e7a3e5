/* Reads the numbers in a variant's name. */
#ifndef CVY_GPU_VARIANT_H
#define CVY_GPU_VARIANT_H

#include <stdbool.h>
#include <string.h>

/* False where there are fewer than `count`, or one has over six digits. */
static inline bool cvy_variant_numbers(const char *name, int *const *numbers, int count)
{
    static const char digits[] = "0123456789";
    for (int i = 0; i < count; i++) {
        name += strcspn(name, digits);
        size_t length = strspn(name, digits);
        if (length == 0 || length > 6)
            return false;
        for (*numbers[i] = 0; length > 0; length--)
            *numbers[i] = 10 * *numbers[i] + (*name++ - '0');
    }
    return true;
}

#endif
