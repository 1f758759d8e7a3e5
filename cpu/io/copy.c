/* Picks the fastest way to copy a matrix. Compiled once for each instruction set. */
#include "cpu/io/copy.h"

#include "core/arith.h"

CVY_INLINE void copy_lines(cvy_matrix_copy m, convoy_dtype dtype, int spacing)
{
    const int64_t whole = m.length & -VEC_LANES;
    const int rest = (int)(m.length - whole);
    for (int64_t line = 0; line < m.lines; line++) {
        const int64_t start = line * m.from_line;
        float *to = m.to + line * m.to_line;
        for (int64_t i = 0; i < whole; i += VEC_LANES)
            vec_store(to + i, load_spaced(m.from, dtype, start + i * spacing, spacing, VEC_LANES));
        if (rest)
            vec_store_part(to + whole,
                           load_spaced(m.from, dtype, start + whole * spacing, spacing, rest),
                           rest);
    }
}

CVY_INLINE void transpose_square(const cvy_matrix_copy *m, int64_t line, int64_t i, int lines,
                                 int length)
{
    vec square[VEC_LANES];
    int64_t index = line + i * m->from_step;
    CVY_UNROLL
    for (int j = 0; j < VEC_LANES; j++, index += m->from_step)
        square[j] = j < length ? vec_load_as(m->from, CONVOY_F32, index, lines) : vec_zero();
    vec_transpose(square);
    index = line * m->to_line + i;
    CVY_UNROLL
    for (int j = 0; j < VEC_LANES; j++, index += m->to_line)
        if (j < lines)
            vec_store_as(m->to, CONVOY_F32, index, square[j], length);
}

static void transpose_f32(cvy_matrix_copy m)
{
    for (int64_t i = 0; i < m.length; i += VEC_LANES)
        for (int64_t line = 0; line < m.lines; line += VEC_LANES) {
            const int lines = vec_count(m.lines - line), length = vec_count(m.length - i);
            if (lines == VEC_LANES && length == VEC_LANES)
                transpose_square(&m, line, i, VEC_LANES, VEC_LANES);
            else
                transpose_square(&m, line, i, lines, length);
        }
}

static void copy_any_lines(const cvy_matrix_copy *m, convoy_dtype dtype)
{
    if (dtype == CONVOY_F32 && m->from_step == 1)
        copy_lines(*m, CONVOY_F32, 1);
    else if (dtype == CONVOY_F32 && m->from_step == 2)
        copy_lines(*m, CONVOY_F32, 2);
    else if (dtype == CONVOY_F32)
        copy_lines(*m, CONVOY_F32, 4);
    else
        copy_lines(*m, dtype, (int)m->from_step);
}

/* Converts or thins a strip at a time, then transposes that. */
static void transpose_any(const cvy_matrix_copy *m, convoy_dtype dtype)
{
    enum { STRIP = 64 };
    _Alignas(vec) float strip[VEC_LANES * STRIP];
    for (int64_t i = 0; i < m->length; i += VEC_LANES)
        for (int64_t line = 0; line < m->lines; line += STRIP) {
            const int64_t lines = cvy_min(STRIP, m->lines - line),
                          length = vec_count(m->length - i);
            const int64_t start = line * m->from_line + i * m->from_step;
            const void *from = (const char *)m->from + start * cvy_element_bytes(dtype);
            copy_any_lines(&(cvy_matrix_copy){from, m->from_step, m->from_line, strip, STRIP,
                                              length, lines, true},
                           dtype);
            transpose_f32((cvy_matrix_copy){strip, 1, STRIP, m->to + line * m->to_line + i,
                                            m->to_line, lines, length, true});
        }
}

/* The longer axis runs in the inner loop. */
CVY_INLINE void copy_elements(cvy_matrix_copy m, convoy_dtype dtype)
{
    if (m.length >= m.lines)
        for (int64_t line = 0; line < m.lines; line++)
            copy_spaced(m.to + line * m.to_line, 1, m.from, dtype, line * m.from_line, m.from_step,
                        m.length);
    else
        for (int64_t i = 0; i < m.length; i++)
            copy_spaced(m.to + i, m.to_line, m.from, dtype, i * m.from_step, m.from_line, m.lines);
}

void cvy_copy_matrix(cvy_matrix_copy *m, convoy_dtype dtype)
{
    if (m->length == 1)
        m->from_step = 1;
    if (m->to_line == m->length && m->from_step == 1 && m->from_line == m->length) {
        m->length *= m->lines;
        m->lines = 1;
    }
    const bool square = cvy_min(m->lines, m->length) >= LEAST_TO_TRANSPOSE;
    if (m->from_step == 1 || ((m->from_step == 2 || m->from_step == 4) && m->no_gaps))
        copy_any_lines(m, dtype);
    else if (square && m->from_line == 1 && dtype == CONVOY_F32)
        transpose_f32(*m);
    else if (square && (m->from_line == 1 || (m->from_line == 2 && m->no_gaps)))
        transpose_any(m, dtype);
    else if (dtype == CONVOY_F32)
        copy_elements(*m, CONVOY_F32);
    else
        copy_elements(*m, dtype);
}
