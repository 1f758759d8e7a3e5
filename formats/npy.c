/* Reads and writes .npy: a magic string, a Python dict as text, and the elements. */
#include "formats/npy.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "core/arith.h"
#include "core/integer.h"
#include "core/keys.h"
#include "core/units.h"
#include "dispatch/quota.h"
#include "formats/file.h"

#define MAGIC "\x93NUMPY"
#define HOST_ORDER (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? '>' : '<')

enum { MAGIC_BYTES = 6, MAX_HEADER_BYTES = 4096, HEADER_ALIGNMENT = 64, CHUNK_ELEMENTS = 4096 };

typedef struct {
    char kind; /* f, i or u */
    int bytes; /* of an element */
    bool swapped, fortran;
} encoding;

static bool read_header_text(FILE *file, char text[MAX_HEADER_BYTES + 1], cvy_reason *why)
{
    unsigned char start[MAGIC_BYTES + 2] = {0}, length[4] = {0};
    if (fread(start, 1, sizeof start, file) != sizeof start ||
        memcmp(start, MAGIC, MAGIC_BYTES) != 0)
        return cvy_decline(why, "%s",
                           ferror(file) ? strerror(errno)
                           : memcmp(start, "PK", 2) == 0
                               ? "a zip archive such as .npz or .pt: save one array with numpy.save"
                               : "not a .npy file: save the array with numpy.save");
    const int version = start[MAGIC_BYTES];
    if (version < 1 || version > 3)
        return cvy_decline(why, ".npy version %d is unknown", version);
    if (fread(length, version == 1 ? 2 : 4, 1, file) != 1)
        return cvy_decline(why, "the file ends inside its header");
    const size_t bytes = length[0] | length[1] << 8 | length[2] << 16 | (size_t)length[3] << 24;
    if (bytes > MAX_HEADER_BYTES)
        return cvy_decline(why, "a header of %zu bytes is over the limit of %d", bytes,
                           MAX_HEADER_BYTES);
    text[bytes] = '\0';
    return fread(text, 1, bytes, file) == bytes ||
           cvy_decline(why, "the file ends inside its header");
}

/* What follows a key of the dict; the empty string where it is missing. */
static const char *value_of(const char *header, const char *key)
{
    const char *at = strstr(header, key);
    if (!at)
        return "";
    at += strlen(key);
    return at + strspn(at, "'\": ");
}

static bool read_shape(const char *text, cvy_array *array, cvy_reason *why)
{
    if (*text++ != '(')
        return cvy_decline(why, "the header has no shape");
    array->elements = 1;
    int64_t product = 1; /* of the axes that are not empty */
    for (char *end; *(text += strspn(text, " ,L")) != ')'; text = end) {
        const int64_t size = strtoll(text, &end, 10);
        if (end == text || size < 0)
            return cvy_decline(why, "the header's shape is not a list of sizes");
        if (array->dims == CONVOY_MAX_DIMS)
            return cvy_decline(why, "the array has more than %d axes", CONVOY_MAX_DIMS);
        if (size > CVY_MAX_ELEMENTS / product)
            return cvy_decline(why, "the array is over the limit of %" PRId64 " elements",
                               CVY_MAX_ELEMENTS);
        product *= cvy_max(size, 1);
        array->elements *= array->shape[array->dims++] = size;
    }
    return true;
}

static bool read_header(FILE *file, encoding *e, cvy_array *array, cvy_reason *why)
{
    char header[MAX_HEADER_BYTES + 1];
    if (!read_header_text(file, header, why))
        return false;
    const char *type = value_of(header, "descr"), *order = value_of(header, "fortran_order");
    const int length = (int)strcspn(type, "'\"\n");
    const bool integers = cvy_is_integer(array->dtype);
    if (length != 3 || !strchr("<>=|", type[0]) || !strchr(integers ? "iu" : "f", type[1]) ||
        !strchr(integers ? "1248" : "248", type[2]))
        return cvy_decline(why, "the element type is '%.*s', not %s%s", (int)cvy_min(length, 20),
                           type, integers ? "an integer such as " : "float16, float32 or float64",
                           integers ? cvy_dtype_name(array->dtype) : "");
    e->kind = type[1];
    e->bytes = type[2] - '0';
    e->swapped = type[0] != '=' && type[0] != '|' && type[0] != HOST_ORDER;
    e->fortran = strncmp(order, "True", 4) == 0;
    if (!e->fortran && strncmp(order, "False", 5) != 0)
        return cvy_decline(why, "the header has no fortran_order");
    array->stored_bits = 8 * e->bytes;
    return read_shape(value_of(header, "shape"), array, why);
}

static char kind_of(convoy_dtype dtype)
{
    return dtype == CONVOY_U8 ? 'u' : cvy_is_integer(dtype) ? 'i' : 'f';
}

static double decode_integer(const unsigned char *stored, const encoding *e)
{
    const bool big_endian = e->swapped != (HOST_ORDER == '>');
    double value = 0;
    for (int i = 0; i < e->bytes; i++) {
        const int byte = stored[big_endian ? i : e->bytes - 1 - i];
        value = 256 * value + byte - (i == 0 && e->kind == 'i' && byte > INT8_MAX ? 256 : 0);
    }
    return value;
}

static double decode(const unsigned char *stored, const encoding *e)
{
    if (e->kind != 'f')
        return decode_integer(stored, e);
    union {
        unsigned char bytes[8];
        uint16_t half;
        float single;
        double twice;
    } element = {{0}};
    for (int i = 0; i < e->bytes; i++)
        element.bytes[i] = stored[e->swapped ? e->bytes - 1 - i : i];
    return e->bytes == 2   ? cvy_from_f16(element.half)
           : e->bytes == 4 ? element.single
                           : element.twice;
}

/* Where the element that a Fortran-ordered file holds at `index` lies in C order. */
static int64_t from_fortran(const cvy_array *array, int64_t index)
{
    int64_t place = 0;
    for (int axis = 0; axis < array->dims; axis++) {
        place = place * array->shape[axis] + index % array->shape[axis];
        index /= array->shape[axis];
    }
    return place;
}

static bool read_elements(FILE *file, const encoding *e, cvy_array *array)
{
    if (!e->swapped && !e->fortran && array->dtype != CONVOY_BF16 &&
        e->kind == kind_of(array->dtype) && e->bytes == cvy_element_bytes(array->dtype))
        return fread(array->data, e->bytes, array->elements, file) == (size_t)array->elements;
    unsigned char chunk[CHUNK_ELEMENTS * sizeof(double)];
    for (int64_t first = 0; first < array->elements; first += CHUNK_ELEMENTS) {
        const int64_t count = cvy_min(CHUNK_ELEMENTS, array->elements - first);
        if (fread(chunk, e->bytes, count, file) != (size_t)count)
            return false;
        for (int64_t i = 0; i < count; i++) {
            const double value = decode(chunk + i * e->bytes, e);
            const int64_t place = e->fortran ? from_fortran(array, first + i) : first + i;
            const bool beyond = e->kind != 'f' && (value < cvy_integer_min(array->dtype) ||
                                                   value > cvy_integer_max(array->dtype));
            cvy_store_number(array->data, array->dtype, place, beyond ? 0 : value);
            const double held = cvy_load_number(array->data, array->dtype, place);
            array->rounded += held != value && value == value;
            if (beyond || (isinf(held) && isfinite(value))) {
                array->overflowed++;
                array->largest_overflow = fmax(array->largest_overflow, fabs(value));
            }
        }
    }
    return true;
}

/* Refuses a header that promises more than the file has before any memory is taken for it. */
static bool can_hold(FILE *file, int64_t bytes)
{
    const off_t here = ftello(file);
    if (here < 0 || fseeko(file, 0, SEEK_END) != 0)
        return true;
    const off_t end = ftello(file);
    return fseeko(file, here, SEEK_SET) == 0 && end - here >= bytes;
}

convoy_status cvy_npy_read_stream(FILE *file, convoy_dtype dtype, cvy_array *array, cvy_reason *why)
{
    cvy_array read = {.dtype = dtype};
    encoding e;
    if (!read_header(file, &e, &read, why))
        return CONVOY_ERROR_INVALID;
    const int64_t bytes = read.elements * cvy_element_bytes(dtype);
    if (can_hold(file, read.elements * e.bytes)) {
        if (cvy_require_memory("", (double)bytes, why) != CONVOY_OK)
            return CONVOY_ERROR_MEMORY;
        read.data = malloc(cvy_max(bytes, 1));
        if (!read.data)
            return cvy_no_memory(why, cvy_bytes_text((double)bytes).text);
        if (read_elements(file, &e, &read)) {
            *array = read;
            return CONVOY_OK;
        }
        free(read.data);
    }
    return cvy_invalid(why, "the file is cut short: its header promises %" PRId64 " elements",
                       read.elements);
}

convoy_status cvy_npy_read(const char *path, convoy_dtype dtype, cvy_array *array, cvy_reason *why)
{
    FILE *file = fopen(path, "rbe");
    if (!file)
        return cvy_file_error(path, why);
    const convoy_status status = cvy_npy_read_stream(file, dtype, array, why);
    fclose(file);
    if (status != CONVOY_OK)
        cvy_locate(why, "%s", path);
    return status;
}

static void write_header(FILE *file, const cvy_array *array)
{
    const int bytes = array->dtype == CONVOY_BF16 ? 4 : (int)cvy_element_bytes(array->dtype);
    cvy_reason dict;
    cvy_explain(&dict, "{'descr': '%c%c%d', 'fortran_order': False, 'shape': (",
                bytes == 1 ? '|' : HOST_ORDER, kind_of(array->dtype), bytes);
    for (int axis = 0; axis < array->dims; axis++)
        cvy_append(&dict, "%" PRId64 ", ", array->shape[axis]);
    cvy_append(&dict, "), }");
    const int before = MAGIC_BYTES + 4;
    const int length =
        (int)cvy_round_up(before + (int64_t)strlen(dict.text) + 1, HEADER_ALIGNMENT) - before;
    fprintf(file, MAGIC "%c%c%c%c%-*s\n", 1, 0, length & 255, length >> 8, length - 1, dict.text);
}

convoy_status cvy_npy_write(const char *path, const cvy_array *array, cvy_reason *why)
{
    cvy_output output;
    const convoy_status status = cvy_output_open(path, &output, why);
    if (status != CONVOY_OK)
        return status;
    write_header(output.stream, array);
    if (array->dtype == CONVOY_BF16) {
        for (int64_t i = 0; i < array->elements && !ferror_unlocked(output.stream); i++) {
            const float value = cvy_load(array->data, CONVOY_BF16, i);
            fwrite_unlocked(&value, sizeof value, 1, output.stream);
        }
    } else if (array->elements > 0) {
        fwrite(array->data, cvy_element_bytes(array->dtype), array->elements, output.stream);
    }
    return cvy_output_commit(&output, why);
}
