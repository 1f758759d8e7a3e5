/* cpu/dot/move.h, for each instruction set. */
#include "cpu/dot/move.h"

#include "core/arith.h"
#include "cpu/simd/bytes.h"

/* There are more planes than the hardware follows, so each is fetched this far ahead. */
enum { AHEAD_BYTES = 2 * CVY_LINE_BYTES };

/* Within each piece, transposes the square that PIECE_BYTES / size vectors form. */
CVY_INLINE void transpose_pieces(bvec v[PIECE_BYTES], const int size)
{
    const int side = PIECE_BYTES / size, rounds = size == 1 ? 4 : size == 2 ? 3 : 2;
    CVY_UNROLL
    for (int round = 0; round < rounds; round++) {
        bvec zipped[PIECE_BYTES];
        CVY_UNROLL
        for (int i = 0; i < side; i++)
            zipped[i] = bytes_zip(v[i / 2], v[i / 2 + side / 2], size, i % 2);
        CVY_UNROLL
        for (int i = 0; i < side; i++)
            v[i] = zipped[i];
    }
}

/* A vector from each of a piece's worth of channels, starting at channel c and pixel `first`. */
CVY_INLINE void gather_block(const cvy_move *m, int64_t c, int64_t first, const int size)
{
    const int side = PIECE_BYTES / size, channels = (int)cvy_min(side, m->channels - c);
    const int bytes = (int)cvy_min(VEC_BYTES, (m->pixels - first) * size);
    const char *from = m->tensor + c * m->channel_stride + first * size;
    bvec v[PIECE_BYTES];
    CVY_UNROLL
    for (int i = 0; i < side; i++) {
        v[i] = (bvec){0};
        if (i < channels) {
            vec_prefetch_l2(from + i * m->channel_stride + AHEAD_BYTES);
            v[i] = bytes_load_part(from + i * m->channel_stride, bytes) ^ m->flip;
        }
    }
    transpose_pieces(v, size);
    char *to = m->buffer + first * m->pitch + c * size;
    CVY_UNROLL
    for (int piece = 0; piece < VEC_PIECES; piece++) {
        if (piece * PIECE_BYTES < bytes) {
            CVY_UNROLL
            for (int i = 0; i < side; i++, to += m->pitch)
                bytes_store_piece(to, v[i], piece);
        }
    }
}

CVY_INLINE void scatter_block(const cvy_move *m, int64_t c, int64_t first, const int size)
{
    const int side = PIECE_BYTES / size, channels = (int)cvy_min(side, m->channels - c);
    const int bytes = (int)cvy_min(VEC_BYTES, (m->pixels - first) * size);
    const char *from = m->buffer + first * m->pitch + c * size;
    bvec v[PIECE_BYTES];
    CVY_UNROLL
    for (int i = 0; i < side; i++)
        v[i] = bytes_load_pieces(from + i * m->pitch, side * m->pitch);
    transpose_pieces(v, size);
    char *to = m->tensor + c * m->channel_stride + first * size;
    CVY_UNROLL
    for (int i = 0; i < side; i++)
        if (i < channels) {
            vec_prefetch_l2(to + i * m->channel_stride + AHEAD_BYTES);
            bytes_store_part(to + i * m->channel_stride, v[i], bytes);
        }
}

/* The last channels go first, since their pieces may run into the next pixel. */
CVY_INLINE void transpose(const cvy_move *move, const int size, const bool gathers)
{
    const cvy_move m = *move;
    const int side = PIECE_BYTES / size, width = VEC_BYTES / size;
    for (int64_t c = (m.channels - 1) / side * side; c >= 0; c -= side)
        for (int64_t next = 0; next < m.pixels; next += width) {
            const int64_t first =
                VEC_MASKS_ARE_FAST ? next : cvy_max(0, cvy_min(next, m.pixels - width));
            if (gathers)
                gather_block(&m, c, first, size);
            else
                scatter_block(&m, c, first, size);
        }
}

CVY_INLINE void copy_elements(const cvy_move *move, const int size, const bool gathers)
{
    const cvy_move m = *move;
    for (int64_t c = 0; c < m.channels; c++)
        for (int64_t i = 0; i < m.pixels; i++) {
            char *outer = m.tensor + c * m.channel_stride + i * m.pixel_stride;
            char *inner = m.buffer + c * size + i * m.pitch;
            if (size == 1 && gathers)
                *inner = (char)(*outer ^ m.flip);
            else
                memcpy(gathers ? inner : outer, gathers ? outer : inner, size);
        }
}

CVY_INLINE void move_planes(const cvy_move *m, const int size, const bool gathers)
{
    if (m->pixel_stride == size && m->pixels > 2)
        transpose(m, size, gathers);
    else
        copy_elements(m, size, gathers);
}

CVY_INLINE void move_planes_of_any_size(const cvy_move *m, const bool gathers)
{
    if (m->element == 1)
        move_planes(m, 1, gathers);
    else if (m->element == 2)
        move_planes(m, 2, gathers);
    else
        move_planes(m, 4, gathers);
}

static void gather(const cvy_move *move)
{
    const cvy_move m = *move;
    if (m.channel_stride != m.element && m.channels > 1) {
        move_planes_of_any_size(move, true);
        return;
    }
    const bool flat = m.pixel_stride == m.pitch && m.pitch == m.channels * m.element;
    const int64_t rows = flat ? 1 : m.pixels,
                  bytes = (flat ? m.pixels : 1) * m.channels * m.element;
    const int64_t whole = bytes & -VEC_BYTES;
    const int rest = (int)(bytes - whole);
    if (bytes <= VEC_BYTES) {
        for (int64_t row = 0; row < rows; row++)
            bytes_store_part(m.buffer + row * m.pitch,
                             bytes_load_part(m.tensor + row * m.pixel_stride, (int)bytes) ^ m.flip,
                             (int)bytes);
        return;
    }
    for (int64_t row = 0; row < rows; row++) {
        const char *from = m.tensor + row * m.pixel_stride;
        char *to = m.buffer + row * m.pitch;
        for (int64_t i = 0; i < whole; i += VEC_BYTES)
            bytes_store(to + i, bytes_load(from + i) ^ m.flip);
        if (rest)
            bytes_store_part(to + whole, bytes_load_part(from + whole, rest) ^ m.flip, rest);
    }
}

static void scatter(const cvy_move *move)
{
    move_planes_of_any_size(move, false);
}

static void widen(const char *from, char *to, int64_t count)
{
    typedef uint8_t half __attribute__((vector_size(VEC_BYTES / 2)));
    typedef uint16_t shorts __attribute__((vector_size(VEC_BYTES)));
    for (int64_t i = 0; i < count; i += sizeof(half)) {
        half narrow;
        memcpy(&narrow, from + i, sizeof narrow);
        bytes_store(to + 2 * i, (bvec) __builtin_convertvector(narrow, shorts));
    }
}

CVY_INLINE void shift_in(uvec *words, const char *from, const int vectors, const int bits)
{
    CVY_UNROLL
    for (int v = 0; v < vectors; v++)
        words[v] = words[v] << bits | bytes_widen(from + (int64_t)v * VEC_LANES);
}

/* Where neighbouring words share taps, each is the last one with `fresh` more shifted in.
 * Otherwise `fresh` is 0. */
CVY_INLINE void expand_channels(const cvy_expansion *e, int64_t c, const int vectors,
                                const int bits, const int fresh)
{
    const int64_t pitch = e->pitch, tap_bytes = e->tap_step * pitch;
    for (int64_t row = 0; row < e->rows; row++) {
        const char *from = e->from + row * e->from_row + c;
        char *to = e->to + row * e->to_row + c * (int64_t)sizeof(int32_t);
        uvec words[4] = {{0}};
        for (int t = fresh; fresh && t < e->taps; t++, from += pitch)
            shift_in(words, from, vectors, bits);
        for (int64_t i = 0; i < e->positions; i++, to += pitch * (int64_t)sizeof(int32_t)) {
            for (int t = 0; t < (fresh ? fresh : e->taps); t++)
                shift_in(words, from + t * tap_bytes, vectors, bits);
            from += e->step * pitch;
            CVY_UNROLL
            for (int v = 0; v < vectors; v++)
                bytes_store(to + (int64_t)v * VEC_BYTES, (bvec)words[v]);
        }
    }
}

CVY_INLINE void expand_all(const cvy_expansion *e, const int bits, const int fresh)
{
    int64_t c = 0;
    for (; c + 3 * VEC_LANES < e->channels; c += 4 * VEC_LANES)
        expand_channels(e, c, 4, bits, fresh);
    for (; c + VEC_LANES < e->channels; c += 2 * VEC_LANES)
        expand_channels(e, c, 2, bits, fresh);
    if (c < e->channels)
        expand_channels(e, c, 1, bits, fresh);
}

static void expand(const cvy_expansion *expansion)
{
    const cvy_expansion e = *expansion;
    const int64_t fresh = e.tap_step == 1 && e.step <= e.taps ? e.step : 0;
    if (e.term_bits == 16 && fresh == 1)
        expand_all(&e, 16, 1);
    else if (e.term_bits == 16)
        expand_all(&e, 16, 0);
    else if (fresh == 1)
        expand_all(&e, 8, 1);
    else if (fresh == 2)
        expand_all(&e, 8, 2);
    else
        expand_all(&e, 8, 0);
}

const cvy_move_ops CVY_ISA_NAME(cvy_moves) = {gather, scatter, widen, expand};
