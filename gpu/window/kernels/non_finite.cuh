/* How a band core takes inputs that are not finite. The zeros in its matrices would turn those into
 * NaN outside their windows. So it multiplies again without them, and then counts them: one product
 * finds how many lie in each window, and another the sum of their products' signs. */
#ifndef CVY_GPU_WINDOW_KERNELS_NON_FINITE_CUH
#define CVY_GPU_WINDOW_KERNELS_NON_FINITE_CUH

#include <type_traits>

#include "gpu/common/element.cuh"

/* With n such inputs in a window, and signs that add up to s, the sums after each round. */
enum cvy_round {
    CVY_FINITE_TERMS,
    CVY_COUNT,        /* n */
    CVY_NOT_NEGATIVE, /* n + s: over 0 if some product is NaN or plus infinity */
    CVY_NOT_POSITIVE  /* n - s */
};

/* Turns words of one or two elements into a round's operands. */
template <typename T> class cvy_round_operands
{
    static constexpr bool WIDE = sizeof(T) == 4, F16 = std::is_same_v<T, cvy_f16>;
    static constexpr uint32_t EACH = WIDE ? 1 : 0x10001, SIGN = WIDE ? 0x80000000 : 0x80008000;
    static constexpr uint32_t INFINITE = WIDE ? 0x7f800000 : F16 ? 0x7c007c00 : 0x7f807f80;
    static constexpr uint32_t ONE = WIDE ? 0x3f800000 : F16 ? 0x3c003c00 : 0x3f803f80;
    static constexpr uint32_t MINUS_TWO = WIDE ? 0xc0000000 : 0xc000c000;

    const cvy_round round;

    /* Fills each element with its sign bit. */
    static CVY_DEVICE uint32_t signs(uint32_t word)
    {
        asm("prmt.b32 %0, %0, 0, %1;" : "+r"(word) : "n"(WIDE ? 0xbbbb : 0xbb99));
        return word;
    }

    /* All ones in the elements whose magnitude's bits are over the limit's. */
    static CVY_DEVICE uint32_t over(uint32_t word, uint32_t limit)
    {
        return signs((word & ~SIGN) + (~SIGN - limit));
    }

  public:
    uint32_t infinities = 0; /* among the inputs so far */

    CVY_DEVICE explicit cvy_round_operands(cvy_round which) : round(which) {}

    CVY_DEVICE uint32_t input(uint32_t word)
    {
        const uint32_t odd = over(word, INFINITE - EACH), infinite = odd & ~over(word, INFINITE);
        infinities |= infinite;
        if (round == CVY_FINITE_TERMS)
            return WIDE ? cvy_tf32_operand(word & ~odd) : word & ~odd;
        const uint32_t unit = round == CVY_NOT_POSITIVE ? MINUS_TWO : ONE;
        return round == CVY_COUNT ? ONE & odd : (unit ^ word & SIGN) & infinite;
    }

    /* A weight of zero is packed as -0, which tells it from a place without a weight. */
    CVY_DEVICE uint32_t weight(uint32_t word) const
    {
        if (round == CVY_FINITE_TERMS)
            return word;
        return round == CVY_COUNT ? ONE & (over(word, 0) | signs(word))
                                  : (ONE | word & SIGN) & over(word, 0);
    }
};

/* The usual operands. The largest floats become infinite, and so lead to the rounds above. */
template <typename T> struct cvy_plain_operands {
    static CVY_DEVICE uint32_t input(uint32_t word)
    {
        return sizeof(T) == 4 ? cvy_round_to_tf32(word) : word;
    }

    static CVY_DEVICE uint32_t weight(uint32_t word) { return word; }
};

#endif
