/* convoy_digest() notices every kind of change to weights, and nothing else. */
#include <stdlib.h>

#include "tests/fixture.h"

enum { COUNT = 150001, BYTES = COUNT * sizeof(float) }; /* three tasks, and a part of a block */

static uint64_t digest_with(int threads, const void *data, size_t bytes)
{
    const convoy_context_options options = {.size = sizeof options, .threads = threads};
    convoy_context *context;
    uint64_t digest;
    assert_succeeds(convoy_context_create(&options, &context));
    assert_succeeds(convoy_digest(context, data, bytes, &digest));
    convoy_context_destroy(context);
    return digest;
}

static float *ramp(void)
{
    float *w = malloc(BYTES + 1);
    assert_non_null(w);
    for (int i = 0; i < COUNT; i++)
        w[i] = (float)i;
    return w;
}

static void swap(float *w, int a, int b, int count)
{
    for (int i = 0; i < count; i++) {
        const float kept = w[a + i];
        w[a + i] = w[b + i];
        w[b + i] = kept;
    }
}

static void single_bits_signs_order_and_length_matter(void **state)
{
    (void)state;
    convoy_context *context;
    assert_succeeds(convoy_context_create(NULL, &context));
    float *w = ramp();
    const uint64_t before = digest_with(1, w, BYTES);
    uint64_t after;
    for (int at = BYTES - 1; at >= 0; at -= 2999) {
        ((unsigned char *)w)[at] ^= 1U << at % 8;
        assert_succeeds(convoy_digest(context, w, BYTES, &after));
        assert_int_not_equal(after, before);
        ((unsigned char *)w)[at] ^= 1U << at % 8;
    }
    for (int count = 1; count <= 1 << 16; count *= 2) {
        swap(w, 0, count, count);
        assert_succeeds(convoy_digest(context, w, BYTES, &after));
        assert_int_not_equal(after, before);
        swap(w, 0, count, count);
    }
    for (int i = 0; i < 64; i++)
        w[i] = -w[i];
    assert_int_not_equal(digest_with(1, w, BYTES), before);
    memset(w, 0, BYTES);
    assert_int_not_equal(digest_with(1, w, 4), digest_with(1, w, 8));
    free(w);
    convoy_context_destroy(context);
}

static void threads_and_alignment_do_not_matter(void **state)
{
    (void)state;
    float *w = ramp();
    const uint64_t digest = digest_with(1, w, BYTES);
    assert_int_equal(digest_with(3, w, BYTES), digest);
    memmove((char *)w + 1, w, BYTES);
    assert_int_equal(digest_with(1, (char *)w + 1, BYTES), digest);
    free(w);
}

static void many_buffers_count_each_in_its_place(void **state)
{
    (void)state;
    convoy_context *context;
    assert_succeeds(convoy_context_create(NULL, &context));
    float *w = ramp();
    const void *data[] = {w, w + 64, w + 128};
    const size_t bytes[] = {256, 256, BYTES - 512};
    uint64_t before, after;
    assert_succeeds(convoy_digest_all(context, 3, data, bytes, &before));
    swap(w, 0, 64, 64);
    assert_succeeds(convoy_digest_all(context, 3, data, bytes, &after));
    assert_int_not_equal(after, before);
    swap(w, 0, 64, 64);
    assert_succeeds(convoy_digest_all(context, 3, data, bytes, &after));
    assert_int_equal(after, before);
    ((unsigned char *)w)[BYTES - 1] ^= 1;
    assert_succeeds(convoy_digest_all(context, 3, data, bytes, &after));
    assert_int_not_equal(after, before);
    free(w);
    convoy_context_destroy(context);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(single_bits_signs_order_and_length_matter),
        cmocka_unit_test(threads_and_alignment_do_not_matter),
        cmocka_unit_test(many_buffers_count_each_in_its_place),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
