/* Depthwise layers with small square filters, where channels come last. A thread keeps the filters
 * of two channels in registers, and walks down a strip of outputs. It loads each row of
 * inputs once and adds it to every output row that reads it, so there is no shared memory and no
 * barrier, and over half of the instructions are the multiply-adds themselves. */
#include "gpu/common/access.cuh"
#include "gpu/window/kernels/fold.cuh"
#include "gpu/window/strip.h"

namespace
{

constexpr int COLUMNS = CVY_STRIP_COLUMNS, CHANNELS = CVY_STRIP_CHANNELS;

/* COUNT neighbouring pixels of a row, with a thread's channels in one word for each. Bit i of
 * `present` says that pixel i exists. */
template <typename T, int COUNT> struct row_words {
    uint32_t word[COUNT];

    /* Calls f(i, address, missing). The empty statement keeps the compiler from holding every
     * pixel's offset and condition in registers. */
    template <typename U, typename F>
    static CVY_DEVICE void for_pixels(U *first, int pitch, uint32_t present, F f)
    {
        int pitch_bytes = pitch * (int)sizeof(T);
        asm volatile("" : "+r"(present), "+r"(pitch_bytes));
        CVY_UNROLL
        for (int i = 0; i < COUNT; i++)
            f(i, cvy_step_to(first, pitch_bytes, i), ~present & 1 << i);
    }

    CVY_DEVICE void load(const T *first, int pitch, uint32_t present)
    {
        for_pixels(first, pitch, present, [&](int i, const T *from, uint32_t missing) {
            word[i] = cvy_load_element((const uint32_t *)from, missing);
        });
    }

    CVY_DEVICE void store(T *first, int pitch, uint32_t present) const
    {
        for_pixels(first, pitch, present, [&](int i, T *to, uint32_t missing) {
            cvy_store_global<CHANNELS * sizeof(T)>(to, word + i, missing);
        });
    }

    CVY_DEVICE float operator[](int i) const
    {
        return cvy_element_of<T>(word + i / CHANNELS, i % CHANNELS);
    }
};

/* A bit for each of first, first + 1, ... that lies within [0, size). */
CVY_DEVICE uint32_t within(int first, int size)
{
    return ((1u << min(max(size - first, 0), 31)) - 1) & ~0u << min(max(-first, 0), 31);
}

template <typename T, int SIZE, int STRIDE> class strip
{
    static constexpr int INPUTS = (COLUMNS - 1) * STRIDE + SIZE, OUTPUTS = COLUMNS * CHANNELS;
    static constexpr int OPEN = (SIZE + STRIDE - 1) / STRIDE; /* output rows that read a row */

    const cvy_strip_parameter &p;
    int channel, image, column;
    float w[SIZE][SIZE][CHANNELS], sum[OPEN][OUTPUTS] = {}; /* the newest output row first */
    float2 factors[CHANNELS];

    template <typename U> CVY_DEVICE U *at(U *tensor, const cvy_strip_strides &s, int first) const
    {
        return tensor + image * s.image + (first * s.column + channel);
    }

    /* The first of a step's input rows also moves each sum on to the next place. */
    template <int PHASE> CVY_DEVICE void add(const float (&x)[INPUTS * CHANNELS])
    {
        CVY_UNROLL
        for (int r = OPEN - 1; r >= 0; r--) {
            CVY_UNROLL
            for (int i = 0; i < OUTPUTS && PHASE == 0; i++)
                sum[r][i] = r > 0 ? sum[r - (r > 0)][i] : 0;
            CVY_UNROLL
            for (int tap = 0; tap < SIZE && r * STRIDE + PHASE < SIZE; tap++) {
                CVY_UNROLL
                for (int c = 0; c < CHANNELS; c++) {
                    CVY_UNROLL
                    for (int j = 0; j < COLUMNS; j++)
                        sum[r][j * CHANNELS + c] =
                            fmaf(x[(j * STRIDE + tap) * CHANNELS + c],
                                 w[(r * STRIDE + PHASE) % SIZE][tap][c], sum[r][j * CHANNELS + c]);
                }
            }
        }
    }

    CVY_DEVICE void add_padding()
    {
        CVY_UNROLL
        for (int i = OPEN * OUTPUTS - 1; i >= 0; i--)
            sum[i / OUTPUTS][i % OUTPUTS] =
                i < OUTPUTS ? 0 : sum[i / OUTPUTS - (i >= OUTPUTS)][i % OUTPUTS];
    }

    /* The values are padded to a multiple of four, which keeps the rare activations' code short. */
    CVY_DEVICE void store(int row, T *y, uint32_t present) const
    {
        const cvy_gpu_epilogue &e = p.output.epilogue;
        float v[8 * CHANNELS] = {};
        CVY_UNROLL
        for (int i = 0; i < OUTPUTS; i++)
            v[i] = fmaf(sum[OPEN - 1][i], factors[i % CHANNELS].x, factors[i % CHANNELS].y);
        row_words<T, COLUMNS> words;
        cvy_complete_epilogue(
            v, e, [&](int i) { return channel + i % CHANNELS; },
            [&](float *sums) {
                const cvy_strip_strides &s = p.residual_strides;
                words.load(at((const T *)e.residual, s, column) + row * s.row, s.column, present);
                CVY_UNROLL
                for (int i = 0; i < OUTPUTS; i++)
                    sums[i] += words[i];
            });
        CVY_UNROLL
        for (int j = 0; j < COLUMNS; j++)
            cvy_narrow_into<T, CHANNELS>(words.word + j, v + j * CHANNELS);
        words.store(y + row * p.y_strides.row, p.y_strides.column, present);
    }

  public:
    CVY_DEVICE strip(const cvy_strip_parameter &parameter, int thread) : p(parameter), image(thread)
    {
        channel = cvy_take(image, p.lanes) * CHANNELS;
        column = cvy_take(image, p.strips) * COLUMNS;
    }

    /* Step t takes STRIDE rows of x, opens output row t and completes row t - (OPEN - 1). The next
     * row of x is always on its way. */
    CVY_DEVICE void operator()()
    {
        const int first_row = blockIdx.y * p.rows, end_row = min(first_row + p.rows, p.out_rows);
        const int first_input = column * STRIDE - p.pad_columns;
        const int end_input = min((end_row - 1) * STRIDE + SIZE - p.pad_rows, p.in_rows);
        const uint32_t inputs = within(first_input, p.in_columns),
                       outputs = within(column, p.out_columns);
        const T *x = at((const T *)p.x, p.x_strides, first_input);
        T *y = at((T *)p.output.y, p.y_strides, column);
        const auto exists = [&](int row) { return row >= 0 && row < end_input; };
        row_words<T, INPUTS> next;
        const auto fetch = [&](int row) {
            next.load(x + row * p.x_strides.row, p.x_strides.column, exists(row) ? inputs : 0);
        };
        const int skipped = max(p.pad_rows - first_row * STRIDE, 0) / STRIDE; /* steps of padding */
        int row = (first_row + skipped) * STRIDE - p.pad_rows,
            done = first_row + skipped - (OPEN - 1);
        cvy_await_previous();
        fetch(row);
        CVY_UNROLL
        for (int tap = 0; tap < SIZE * SIZE; tap++)
            cvy_load_vector(w[tap / SIZE][tap % SIZE], p.weights + tap * p.channels + channel);
        CVY_UNROLL
        for (int c = 0; c < CHANNELS; c++)
            factors[c] = cvy_factors_of(p.output.epilogue, channel + c);

        const auto take = [&](auto phase) {
            float values[INPUTS * CHANNELS];
            CVY_UNROLL
            for (int i = 0; i < INPUTS * CHANNELS; i++)
                values[i] = next[i];
            fetch(row + phase.value + 1);
            add<phase.value>(values);
        };
        CVY_NO_UNROLL
        for (; STRIDE == 1 ? row < end_input : done < end_row; done++, row += STRIDE) {
            take(std::integral_constant<int, 0>{});
            if constexpr (STRIDE == 2)
                take(std::integral_constant<int, 1>{});
            if (done >= first_row)
                store(done, y, outputs);
        }
        CVY_NO_UNROLL
        for (; STRIDE == 1 && done < end_row; done++) {
            add_padding();
            if (done >= first_row)
                store(done, y, outputs);
        }
    }
};

template <typename T, int SIZE, int STRIDE, int REGISTERS>
__global__ void __launch_bounds__(CVY_STRIP_THREADS, 65536 / CVY_STRIP_THREADS / REGISTERS)
    by_strips(CVY_PARAMETER cvy_strip_parameter p)
{
    cvy_admit_next();
    const int thread = blockIdx.x * CVY_STRIP_THREADS + threadIdx.x;
    if (thread < p.threads)
        strip<T, SIZE, STRIDE>{p, thread}();
}

} // namespace

#define STRIP_KERNELS(size, stride, registers)                                                     \
    CVY_KERNEL("strip.f16.k" #size "s" #stride, CVY_SM_ANY,                                        \
               by_strips<cvy_f16, size, stride, registers>);                                       \
    CVY_KERNEL("strip.bf16.k" #size "s" #stride, CVY_SM_ANY,                                       \
               by_strips<cvy_bf16, size, stride, registers>);

CVY_STRIP_KERNELS(STRIP_KERNELS)
