/* The keys of the problem text: one table drives parsing, printing, checking and suggestions. */
#ifndef CVY_CORE_KEYS_H
#define CVY_CORE_KEYS_H

#include "core/error.h"

typedef enum cvy_key_kind {
    CVY_KEY_NAME,
    CVY_KEY_NUMBER, /* one int64_t */
    CVY_KEY_DIMS,   /* an int64_t for each axis of a tensor */
    CVY_KEY_AXES,   /* an int64_t for each spatial axis, or one for all */
    CVY_KEY_CHOICE, /* a 32-bit index into `words` */
    CVY_KEY_FLOAT,
    CVY_KEY_DOUBLE
} cvy_key_kind;

typedef struct cvy_key {
    const char *name;
    cvy_key_kind kind;
    size_t offset;            /* in convoy_problem */
    unsigned ops;             /* bit 1 << op where the key applies */
    int64_t usual;            /* the default of a number */
    int64_t least, most;      /* of a number */
    const char *const *words; /* NULL-terminated; "" is a value that text cannot name */
    bool label;               /* does not affect the result */
} cvy_key;

enum { CVY_KEY_COUNT = 50 };

/* In the order of the canonical text. */
extern const cvy_key cvy_keys[CVY_KEY_COUNT];

/* The words of those keys that graphs have too. */
extern const char *const cvy_flag_words[], *const cvy_pad_mode_words[], *const cvy_act_words[];
extern const char *const cvy_dtype_words[], *const cvy_w_layout_words[], *const cvy_math_words[];

const char *cvy_op_name(convoy_op op);
const char *cvy_pass_name(convoy_pass pass);
const char *cvy_dtype_name(convoy_dtype dtype);
const char *cvy_math_name(convoy_math math);
const char *cvy_act_name(convoy_act act);
const char *cvy_pad_mode_name(convoy_pad_mode mode);

static inline void *cvy_key_field(const cvy_key *key, const convoy_problem *problem)
{
    return (char *)problem + key->offset;
}

/* How many numbers a key of an int64_t kind holds. */
static inline int cvy_key_numbers(const cvy_key *key, int rank)
{
    return key->kind == CVY_KEY_DIMS ? rank + 2 : key->kind == CVY_KEY_AXES ? rank : 1;
}

/* Numbers joined by x, as in 1x64x56x56. */
typedef struct cvy_numbers_text {
    char text[CONVOY_MAX_DIMS * 21 + 1];
} cvy_numbers_text;

cvy_numbers_text cvy_join(const int64_t *numbers, int count);

#endif
