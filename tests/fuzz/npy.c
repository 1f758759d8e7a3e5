/* .npy files: an array that is accepted has all its elements, and no more than the file holds. */
#include "formats/npy.h"

#include <limits.h>

#include "core/element.h"
#include "tests/fuzz/fuzz.h"

static void read_as(convoy_dtype dtype, const uint8_t *data, size_t size)
{
    FILE *file = fuzz_open(data, size);
    cvy_array array;
    cvy_reason why;
    if (cvy_npy_read_stream(file, dtype, &array, &why) == CONVOY_OK) {
        fuzz_require((size_t)array.elements * (array.stored_bits / CHAR_BIT) <= size);
        volatile float last = array.elements ? cvy_load(array.data, dtype, array.elements - 1) : 0;
        (void)last;
        free(array.data);
    }
    fclose(file);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    read_as(CONVOY_F32, data, size);
    read_as(CONVOY_F16, data, size);
    read_as(CONVOY_BF16, data, size);
    return 0;
}
