/* cmocka, after the headers that it needs. */
#ifndef CVY_TESTS_TEST_H
#define CVY_TESTS_TEST_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

/* Fails with the reason's text unless the call gives CONVOY_OK. */
#define assert_ok(call, why)                                                                       \
    do {                                                                                           \
        if ((call) != CONVOY_OK)                                                                   \
            fail_msg("%s: %s", #call, (why)->text);                                                \
    } while (0)

#define assert_contains(text, part)                                                                \
    do {                                                                                           \
        if (!strstr(text, part))                                                                   \
            fail_msg("\"%s\" lacks \"%s\"", text, part);                                           \
    } while (0)

/* Entries for a list of tests, which read their instruction set with isa_of(). */
/* clang-format off */
#define AT(test, isa) {#test " (" #isa ")", test, NULL, NULL, &(convoy_isa){CONVOY_ISA_##isa}}
/* clang-format on */
#define AT_EACH_ISA(test) AT(test, GENERIC), AT(test, AVX2), AT(test, AVX512)
#define isa_of(state) (*(const convoy_isa *)*(state))

#endif
