/* The prologue of a 1x1 layer, on a warp's fragments of x. There k is an input channel, and there
 * is no padding. */
#ifndef CVY_GPU_GEMM_KERNELS_PROLOGUE_CUH
#define CVY_GPU_GEMM_KERNELS_PROLOGUE_CUH

#include "gpu/common/prologue.cuh"
#include "gpu/gemm/kernels/warpgroup.cuh"

namespace gemm
{

/* The lanes hold a chunk's scales and biases between them, one word of x's worth each. They load
 * those of two images while x is still on its way. */
template <typename Math> class chunk_prologue
{
    static constexpr int IN_WORD = Math::WIDE ? 1 : 2;
    const cvy_product_run &run;
    const int first_channel, channels;
    int own_image[2] = {}, first_image = 0, last_image = 0; /* the first: of a thread's pixels */
    float2 held[2][IN_WORD];

    CVY_DEVICE void load(float2 (&factors)[IN_WORD], int image) const
    {
        CVY_UNROLL
        for (int i = 0; i < IN_WORD; i++)
            factors[i] = cvy_factors_of(run.prologue, image, first_channel + i,
                                        i < channels && image <= last_image);
    }

    /* Two fragments, for the pixels of one image. */
    CVY_DEVICE void apply_half(uint32_t *words, int first_word, int image) const
    {
        float2 factors[4][IN_WORD];
        CVY_UNROLL
        for (int i = 0; i < 4 * IN_WORD; i++)
            factors[i / IN_WORD][i % IN_WORD] = {
                __shfl_sync(~0u, held[0][i % IN_WORD].x, first_word + i / IN_WORD * 4 + lane() % 4),
                0};
        if (run.prologue.bias) {
            CVY_UNROLL
            for (int i = 0; i < 4 * IN_WORD; i++)
                factors[i / IN_WORD][i % IN_WORD].y = __shfl_sync(
                    ~0u, held[0][i % IN_WORD].y, first_word + i / IN_WORD * 4 + lane() % 4);
        }
        uint32_t result[8];
        CVY_UNROLL
        for (int i = 0; i < 8; i++)
            result[i] = words[i];
        cvy_apply_prologue_to_words<typename Math::element, 8 * IN_WORD>(
            result, run.prologue, [&](int i) { return factors[i / IN_WORD / 2][i % IN_WORD]; });
        CVY_UNROLL
        for (int i = 0; i < 8; i++)
            words[i] = own_image[i % 2] == image ? result[i] : words[i];
    }

  public:
    CVY_DEVICE chunk_prologue(const cvy_product_run &r, const block_tile &own, int first_pixel,
                              int chunk)
        : run(r),
          first_channel(own.group * r.product.k.count + chunk * Math::CHUNK + lane() * IN_WORD),
          channels((own.group + 1) * r.product.k.count - first_channel)
    {
        if (run.prologue.image_stride) {
            const auto image_of = [&](int pixel) {
                return cvy_divide(min(first_pixel + warp_pixel() + pixel, run.product.pixels - 1),
                                  run.image_pixels);
            };
            own_image[0] = image_of(lane() / 4), own_image[1] = image_of(lane() / 4 + 8);
            first_image = image_of(0), last_image = image_of(15);
        }
        load(held[0], first_image);
        load(held[1], first_image + 1);
    }

    CVY_DEVICE void apply(fragments &a)
    {
        CVY_NO_UNROLL
        for (int image = first_image;; image++) {
            apply_half(&a[0][0], 0, image);
            apply_half(&a[2][0], 16, image);
            if (image == last_image)
                return;
            CVY_UNROLL
            for (int i = 0; i < IN_WORD; i++)
                held[0][i] = held[1][i];
            load(held[1], image + 2);
        }
    }
};

} // namespace gemm

#endif
