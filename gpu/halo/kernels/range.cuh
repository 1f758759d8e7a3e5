/* How a tile of f32 inputs is fitted into f16's range. Magnitudes here are weighted: an input times
 * its channel's scale, which is near the norm of that channel's weights.
 *
 * A first pass takes all inputs under one scale. That fails if one of them is not finite, or if a
 * pixel lies so far under the tile's largest value that it loses digits. The tile is then summed
 * again in passes that each take one range of magnitudes, from the top down. */
#ifndef CVY_GPU_HALO_KERNELS_RANGE_CUH
#define CVY_GPU_HALO_KERNELS_RANGE_CUH

#include "gpu/halo/kernels/block.cuh"
#include "gpu/halo/kernels/split.cuh"

namespace halo
{

/* What the producers tell the consumers and the weights' copier about a pass that they have staged.
 */
struct verdict {
    enum kind { WHOLE, LAST_RANGE, RANGE, FAILED };
    int word;

    CVY_DEVICE static verdict of(kind k, int exponent) { return {exponent * 4 + k}; }
    CVY_DEVICE bool is(kind k) const { return (word & 3) == k; }
    CVY_DEVICE bool ends_item() const { return (word & 3) <= LAST_RANGE; }
    CVY_DEVICE int exponent() const { return word >> 2; }
};

/* Each pass fills a stage, so the producers never get far enough ahead to overwrite an unread one.
 */
static_assert(CVY_HALO_VERDICTS > CVY_HALO_MAX_STAGES + 1, "verdicts need no empty barriers");

CVY_DEVICE void publish_verdict(cvy_ring &ring, verdict v, bool enabled)
{
    if (enabled)
        control().verdict[ring.index] = v.word;
    cvy_barrier_arrive(address_of(control().verdict_full[ring.index]), enabled);
    ring.advance(CVY_HALO_VERDICTS);
}

CVY_DEVICE verdict await_verdict(cvy_ring &ring)
{
    cvy_barrier_wait(address_of(control().verdict_full[ring.index]), ring.parity);
    const verdict v = {cvy_uniform(control().verdict[ring.index])};
    ring.advance(CVY_HALO_VERDICTS);
    return v;
}

/* Undoes a stage's scale and the common part of the weights'. */
CVY_DEVICE float product_scale(int exponent)
{
    return power_of_two(exponent - 2 * TOP_EXPONENT);
}

/* A range holds the magnitudes that its scale brings between these. All are normal in f16. */
constexpr float RANGE_FLOOR = 0x1p-13f, RANGE_CEILING = 0x1p15f;

/* The producers' choice of scales. A pass multiplies by 2^(TOP_EXPONENT - exponent). */
struct tile_scale {
    enum mode_kind {
        WHOLE,
        SURVEY, /* the rest of a first pass that has failed, which only finds the largest value */
        RANGES
    };
    static constexpr int FIRST_GUESS = 6; /* suits a largest magnitude from 1 to 256 */
    static constexpr float LEAST_TOP = 0x1p8f, LARGEST_F16 = 65504;
    /* Between these, product_scale() is normal, and only what is negligible scales to zero. */
    static constexpr int LEAST = LEAST_EXPONENT + 2 * TOP_EXPONENT, MOST = 32;
    static constexpr int SURVEY_EXPONENT = 140; /* makes every weighted magnitude finite */
    static constexpr int NEGLIGIBLE = -130;     /* a product below this has underflowed */
    static constexpr int LEAST_SUBNORMAL = -149;

    mode_kind mode = WHOLE;
    int exponent = FIRST_GUESS; /* even, except for a whole tile */
    bool settled = false;       /* the tile has a value that is not zero */
    int left = NEGLIGIBLE;      /* what later ranges must take is under 2^left */

    /* The guess for a tile is the previous tile's scale, unless its bits must not depend on that.
     */
    CVY_DEVICE void start_tile(bool afresh)
    {
        exponent = afresh || mode != WHOLE ? FIRST_GUESS : exponent;
        mode = WHOLE;
        settled = false;
    }

    CVY_DEVICE float factor() const { return power_of_two(TOP_EXPONENT - exponent); }
    CVY_DEVICE float inverse() const { return power_of_two(exponent - TOP_EXPONENT); }

    /* A range's factor can be far beyond f32, so it is applied as its square root, twice. */
    CVY_DEVICE float root() const { return power_of_two((TOP_EXPONENT - exponent) / 2); }
    CVY_DEVICE float floor() const { return mode == SURVEY ? INFINITY : RANGE_FLOOR; }

    /* For the consumers, who scale a range's sums only at its end. */
    CVY_DEVICE int stage_exponent() const { return mode == WHOLE ? exponent : 2 * TOP_EXPONENT; }

    /* Takes a stage's largest magnitude; of a range, the largest under the floor, as scaled. False:
     * the stage must be staged again. */
    CVY_DEVICE bool holds(float largest)
    {
        if (mode != WHOLE) {
            const int above = largest > 0 ? ilogbf(largest) + 1 : LEAST_SUBNORMAL;
            left = max(left, above + exponent - TOP_EXPONENT);
            return true;
        }
        if (largest == 0)
            return true;
        const int better = max(exponent_of(largest) + 1, LEAST);
        if (better > MOST) { /* as for NaN and infinity */
            left = settled ? whole_bound() : NEGLIGIBLE;
            mode = SURVEY;
            exponent = SURVEY_EXPONENT;
            return false;
        }
        const float top = largest * factor();
        const bool fits =
            better == exponent || (top <= LARGEST_F16 && (settled || top >= LEAST_TOP));
        settled = true;
        exponent = fits ? exponent : better;
        return fits;
    }

    /* Whether a whole tile's scale takes a pixel's largest magnitude out of f16's normal range. */
    CVY_DEVICE bool starves(float peak) const { return peak * factor() < 0x1p-14f; }

    /* Ends a pass, and sets up the next if there is one. */
    CVY_DEVICE verdict conclude(bool starved)
    {
        if (mode == WHOLE && !starved)
            return verdict::of(verdict::WHOLE, 0);
        if (mode == WHOLE)
            left = whole_bound();
        const verdict::kind kind = mode != RANGES      ? verdict::FAILED
                                   : left > NEGLIGIBLE ? verdict::RANGE
                                                       : verdict::LAST_RANGE;
        const verdict v = verdict::of(kind, exponent);
        mode = RANGES;
        exponent =
            left & ~1; /* the ceiling is then over what is left, and not over the last floor */
        left = NEGLIGIBLE;
        return v;
    }

  private:
    CVY_DEVICE int whole_bound() const { return exponent + 2; }
};

} // namespace halo

#endif
