/* Takes a tile's sums from shared memory through the epilogue to y. */
#ifndef CVY_GPU_WINDOW_KERNELS_EPILOGUE_CUH
#define CVY_GPU_WINDOW_KERNELS_EPILOGUE_CUH

#include "gpu/window/kernels/place.cuh"

/* Each output channel's scale and bias. */
CVY_DEVICE void cvy_fill_affine(const cvy_tile_parameter &p, const cvy_tile_block &b)
{
    CVY_NO_UNROLL
    for (int k = threadIdx.x; k < b.outputs; k += blockDim.x) {
        const float2 factors = cvy_factors_of(p.output.epilogue, b.first_output + k);
        cvy_shared<float2>(b.base + p.affine_at + k * sizeof(float2)) = {p.factor * factors.x,
                                                                         factors.y};
    }
}

CVY_DEVICE int cvy_counted_taps(const cvy_tile_parameter &p, const cvy_origin &origin, int a,
                                int output)
{
    const cvy_tile_axis &axis = p.axis[a];
    int count = 0, i = (origin.at[a] + output * axis.phases.value) * axis.stride - axis.pad;
    CVY_NO_UNROLL
    for (int t = 0; t < axis.kernel; t++, i += axis.dilation)
        count += i >= axis.count_from && i < axis.count_to;
    return count;
}

/* What an uneven average multiplies by: a factor for each row of the tile, then for each column. */
CVY_DEVICE void cvy_fill_factors(const cvy_tile_parameter &p, int base, const cvy_origin &origin)
{
    CVY_NO_UNROLL
    for (int i = threadIdx.x; i < p.out.rows + (int)p.axis[CVY_W].outputs.value; i += blockDim.x) {
        int count;
        if (i < p.out.rows) {
            int z = i;
            const int line = cvy_take(z, p.axis[CVY_H].outputs);
            count =
                cvy_counted_taps(p, origin, CVY_H, line) * cvy_counted_taps(p, origin, CVY_D, z);
        } else {
            count = cvy_counted_taps(p, origin, CVY_W, i - p.out.rows);
        }
        cvy_shared<float>(base + p.factors_at + i * sizeof(float)) = __frcp_rn(max(count, 1));
    }
}

constexpr unsigned PRELU = 1u << CONVOY_ACT_PRELU;

/* Out of line, since the epilogues of short vectors would otherwise each hold every activation. */
__device__ __noinline__ inline float4 cvy_activate_four(float4 x, unsigned act, float alpha,
                                                        float low, float high)
{
    float v[4] = {x.x, x.y, x.z, x.w};
    cvy_activate<CVY_ALL_ACTS & ~PRELU>(v, {act, alpha, low, high, nullptr});
    return {v[0], v[1], v[2], v[3]};
}

/* Rounding first changes nothing, since it keeps the order of the values and the limits. */
template <typename T, int V>
CVY_DEVICE void cvy_store_clamped(T *to, const float *sum, const cvy_tile_parameter &p, bool inside)
{
#if __CUDA_ARCH__ >= 800
    if constexpr (sizeof(T) == 2 && V > 1) {
        const uint32_t least = cvy_narrow_pair<T>(p.least, p.least);
        const uint32_t most = cvy_narrow_pair<T>(p.most, p.most);
        cvy_words<V / 2> raw;
        CVY_UNROLL
        for (int i = 0; i < V / 2; i++)
            raw.word[i] = cvy_min_pair<T>(
                cvy_max_pair<T>(cvy_narrow_pair<T>(sum[2 * i], sum[2 * i + 1]), least), most);
        if (inside)
            *(cvy_words<V / 2> *)to = raw;
    } else
#endif
    {
        float v[V];
        CVY_UNROLL
        for (int e = 0; e < V; e++)
            v[e] = cvy_min_nan(cvy_max_nan(sum[e], p.least), p.most);
        if (inside)
            cvy_store_vector(to, v);
    }
}

/* One item of a walk, a few rows at a time. Where it is CLAMPED, the epilogue is only scale, bias
 * and two limits. */
template <typename T, int V, bool CLAMPED, bool AVERAGE> struct cvy_stored_column {
    static constexpr int ROWS = CLAMPED && V < 4 ? 4 : V == 1 ? 4 : 2;
    const cvy_tile_parameter &p;
    const cvy_tile_block &b;
    const cvy_walk_item &at;
    float2 affine[V];
    cvy_output_row to[ROWS];
    float sum[ROWS * V];

    CVY_DEVICE float factor(int i) const
    {
        const bool uneven = AVERAGE && !CLAMPED && p.uneven;
        return uneven ? cvy_shared<float>(b.base + p.factors_at + i * sizeof(float)) : 1.0f;
    }

    CVY_DEVICE void read_affine()
    {
        const bool across = p.out.walk.across;
        CVY_UNROLL
        for (int e = 0; e < V; e++) {
            const int k = at.channel + (across ? e : 0);
            affine[e] = cvy_shared<float2>(b.base + p.affine_at + k * sizeof(float2));
            affine[e].x *= factor(p.out.rows + at.column + (across ? 0 : e));
        }
    }

    template <bool SPREAD> CVY_DEVICE void read_rows(int from, int first)
    {
        CVY_UNROLL
        for (int u = 0; u < ROWS; u++) {
            const int wanted = first + u * p.out.walk.row_groups.value;
            const int row = u == 0 ? wanted : min(wanted, p.out.rows - 1);
            to[u] = cvy_shared<cvy_output_row>(b.base + p.out.table_at + row * sizeof *to);
            if (u > 0 && wanted >= p.out.rows)
                to[u].y = CVY_NO_ROW;
            float v[V];
            if constexpr (SPREAD) {
                CVY_UNROLL
                for (int e = 0; e < V; e++)
                    v[e] = cvy_shared<float>(from + row * p.out.row_pitch +
                                             e * p.out.walk.element_pitch);
            } else {
                cvy_load_vector(v, &cvy_shared<float>(from + row * p.out.row_pitch));
            }
            CVY_UNROLL
            for (int e = 0; e < V; e++)
                sum[u * V + e] = fmaf(v[e] * factor(row), affine[e].x, affine[e].y);
        }
    }

    CVY_DEVICE void add_residual(const T *residual)
    {
        cvy_stored<T, V> added[ROWS];
        CVY_UNROLL
        for (int u = 0; u < ROWS; u++) {
            added[u].fill(0);
            if (to[u].y != CVY_NO_ROW)
                added[u].load(residual + to[u].residual);
        }
        CVY_UNROLL
        for (int i = 0; i < ROWS * V; i++)
            sum[i] += added[i / V][i % V];
    }

    CVY_DEVICE void activate()
    {
        const cvy_gpu_activation &a = p.output.epilogue.activation;
        if (V == 4 || cvy_act_is(a, CONVOY_ACT_PRELU)) {
            cvy_activate<V == 4 ? CVY_ALL_ACTS : PRELU>(sum, a, [&](int i) {
                return b.first_output + at.channel + (p.out.walk.across ? i % V : 0);
            });
        } else {
            const float4 v =
                cvy_activate_four({sum[0], sum[1], sum[2], sum[3]}, a.act, a.alpha, a.low, a.high);
            sum[0] = v.x, sum[1] = v.y, sum[2] = v.z, sum[3] = v.w;
        }
    }

    CVY_DEVICE void write_rows(T *y)
    {
        CVY_UNROLL
        for (int u = 0; u < ROWS; u++) {
            if constexpr (CLAMPED)
                cvy_store_clamped<T, V>(y + to[u].y, sum + u * V, p, to[u].y != CVY_NO_ROW);
            else if (to[u].y != CVY_NO_ROW)
                cvy_store_vector(y + to[u].y, (const float(&)[V])sum[u * V]);
        }
    }

    CVY_DEVICE void store(int w)
    {
        const int k = b.first_output + at.channel;
        T *y = cvy_column_at((T *)p.output.y + b.split * p.split_stride, p.y_strides, b, k, w);
        const T *residual = CLAMPED ? nullptr
                                    : cvy_column_at((const T *)p.output.epilogue.residual,
                                                    p.residual_strides, b, k, w);
        const int from =
            b.base + p.out.at + at.channel * p.out.channel_pitch + at.column * p.out.column_pitch;
        read_affine();
        int row = at.row;
        CVY_NO_UNROLL
        do {
            if (V == 1 || p.out.walk.element_pitch == sizeof(float))
                read_rows<false>(from, row);
            else
                read_rows<true>(from, row);
            if (!CLAMPED && p.output.epilogue.residual)
                add_residual(residual);
            if constexpr (!CLAMPED)
                activate();
            write_rows(y);
        } while ((row += ROWS * p.out.walk.row_groups.value) < p.out.rows);
    }
};

template <bool AVERAGE>
CVY_DEVICE void cvy_store_tile(const cvy_tile_parameter &p, const cvy_tile_block &b,
                               const cvy_walk_item &own, int origin)
{
    cvy_for_items(p.out.walk, own, [&](const cvy_walk_item &at) CVY_INLINE {
        const int w = origin + at.column * p.axis[CVY_W].phases.value;
        if (at.channel >= b.outputs || w >= p.axis[CVY_W].out)
            return;
        cvy_with_type(p.output.dtype, [&](auto element) CVY_INLINE {
            cvy_with_power<CVY_STORE_VECTOR>(p.out.walk.vector, [&](auto vector) CVY_INLINE {
                using T = decltype(element);
                if (p.clamped)
                    cvy_stored_column<T, vector.value, true, AVERAGE>{p, b, at, {}, {}, {}}.store(
                        w);
                else
                    cvy_stored_column<T, vector.value, false, AVERAGE>{p, b, at, {}, {}, {}}.store(
                        w);
            });
        });
    });
}

#endif
