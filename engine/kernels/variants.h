/* What the kernel sets share. Private to this folder. */
#pragma once

#include "engine/kernels/kernels.h"

extern const cal_kernels cal_kernels_scalar, cal_kernels_avx2, cal_kernels_avx512, cal_kernels_neon;

enum {
    KEY_BUFFER = 1024, /* keys gathered between two rounds of increments; it stays in L1 */
    STRIP_ROWS = 16,   /* rows that `columns` walks down at a time, few enough to be prefetched */
};

/* Scattered increments beat gather and scatter instructions, which must resolve conflicts. */
static inline void increment_keys(const uint32_t *keys, size_t count, uint32_t *table)
{
#pragma GCC unroll 8
    for (size_t i = 0; i < count; i++)
        table[keys[i]]++;
}

static inline size_t at_most(size_t count, size_t limit)
{
    return count < limit ? count : limit;
}

static inline cal_moment_arrays arrays_from(cal_moment_arrays arrays, size_t column)
{
    return (cal_moment_arrays){arrays.min + column, arrays.max + column, arrays.sum + column};
}

/* The running moments of `run`. */
typedef struct {
    float min[CAL_SUM_LANES], max[CAL_SUM_LANES], sum[CAL_SUM_LANES];
} cal_lanes;

/* Takes in the last values of a run, which start at lane 0, and reduces the lanes. */
cal_moments cal_lanes_finish(cal_lanes *lanes, const float *values, size_t count);

/* `columns` and `count` for instruction sets without masks: whole vectors go to the given step,
 * which the compiler inlines, and what is left goes to the scalar set. */

static inline void columns_by_vectors(const float *values, size_t rows, size_t width, size_t stride,
                                      cal_moment_arrays into, size_t lanes,
                                      void (*fold_strip)(const float *values, size_t rows,
                                                         size_t stride, cal_moment_arrays into))
{
    size_t strip = width > lanes ? STRIP_ROWS : rows, whole = width - width % lanes;
    for (size_t row = 0; row < rows; row += strip)
        for (size_t i = 0; i < whole; i += lanes)
            fold_strip(values + row * stride + i, at_most(rows - row, strip), stride,
                       arrays_from(into, i));
    if (whole < width)
        cal_kernels_scalar.columns(values + whole, rows, width - whole, stride,
                                   arrays_from(into, whole));
}

static inline size_t count_by_vectors(const float *values, size_t count, uint32_t *table,
                                      size_t lanes,
                                      size_t (*append_keys)(const float *values, uint32_t *keys))
{
    _Alignas(64) uint32_t keys[KEY_BUFFER];
    size_t whole = count - count % lanes, counted = 0;
    for (size_t i = 0; i < whole;) {
        size_t held = 0;
        for (size_t end = at_most(whole, i + KEY_BUFFER); i < end; i += lanes)
            held += append_keys(values + i, keys + held);
        increment_keys(keys, held, table);
        counted += held;
    }
    return counted + cal_kernels_scalar.count(values + whole, count - whole, table);
}
