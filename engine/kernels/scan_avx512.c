#include "engine/kernels/variants.h"

#if defined(__x86_64__) && defined(__AVX512F__)

#include <immintrin.h>
#include <math.h>

enum { LANES = 16 };

static inline __mmask16 first_lanes(size_t count)
{
    return (__mmask16)((1U << at_most(count, LANES)) - 1);
}

static inline float sum_lanes(__m512 lanes)
{
    __m256 upper = _mm256_castpd_ps(_mm512_extractf64x4_pd(_mm512_castps_pd(lanes), 1));
    __m256 eight = _mm256_add_ps(_mm512_castps512_ps256(lanes), upper);
    __m128 four = _mm_add_ps(_mm256_castps256_ps128(eight), _mm256_extractf128_ps(eight, 1));
    __m128 two = _mm_add_ps(four, _mm_movehl_ps(four, four));
    return _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)));
}

static cal_moments run(const float *values, size_t count)
{
    __m512 min = _mm512_set1_ps(INFINITY), max = _mm512_set1_ps(-INFINITY);
    __m512 sum = _mm512_setzero_ps();
    for (; count >= LANES; count -= LANES, values += LANES) {
        __m512 x = _mm512_loadu_ps(values);
        min = _mm512_min_ps(min, x);
        max = _mm512_max_ps(max, x);
        sum = _mm512_add_ps(sum, x);
    }
    __mmask16 tail = first_lanes(count);
    __m512 x = _mm512_maskz_loadu_ps(tail, values);
    return (cal_moments){_mm512_reduce_min_ps(_mm512_mask_min_ps(min, tail, min, x)),
                         _mm512_reduce_max_ps(_mm512_mask_max_ps(max, tail, max, x)),
                         sum_lanes(_mm512_add_ps(sum, x))};
}

static inline void fold_strip(const float *values, size_t rows, size_t stride, __mmask16 mask,
                              cal_moment_arrays into)
{
    __m512 min = _mm512_maskz_loadu_ps(mask, into.min), max = _mm512_maskz_loadu_ps(mask, into.max);
    __m512 sum = _mm512_maskz_loadu_ps(mask, into.sum);
    for (size_t row = 0; row < rows; row++) {
        __m512 x = _mm512_maskz_loadu_ps(mask, values + row * stride);
        min = _mm512_min_ps(min, x);
        max = _mm512_max_ps(max, x);
        sum = _mm512_add_ps(sum, x);
    }
    _mm512_mask_storeu_ps(into.min, mask, min);
    _mm512_mask_storeu_ps(into.max, mask, max);
    _mm512_mask_storeu_ps(into.sum, mask, sum);
}

static void columns(const float *values, size_t rows, size_t width, size_t stride,
                    cal_moment_arrays into)
{
    size_t strip = width > LANES ? STRIP_ROWS : rows;
    for (size_t row = 0; row < rows; row += strip)
        for (size_t i = 0; i < width; i += LANES)
            fold_strip(values + row * stride + i, at_most(rows - row, strip), stride,
                       first_lanes(width - i), arrays_from(into, i));
}

/* Compresses in a register: the form that stores is microcoded on AMD. */
static inline size_t append_keys(__m512i bits, uint32_t *keys)
{
    __mmask16 nonzero = _mm512_test_epi32_mask(bits, _mm512_set1_epi32(INT32_MAX));
    __m512i all = _mm512_srli_epi32(bits, CAL_KEY_SHIFT);
    _mm512_storeu_si512(keys, _mm512_mask_compress_epi32(all, nonzero, all));
    return (size_t)__builtin_popcount(nonzero);
}

static size_t count_keys(const float *values, size_t count, uint32_t *table)
{
    _Alignas(64) uint32_t keys[KEY_BUFFER + LANES];
    size_t counted = 0;
    for (size_t i = 0; i < count;) {
        size_t end = at_most(count, i + KEY_BUFFER), held = 0;
        for (; i + LANES <= end; i += LANES)
            held += append_keys(_mm512_loadu_si512(values + i), keys + held);
        held +=
            append_keys(_mm512_maskz_loadu_epi32(first_lanes(end - i), values + i), keys + held);
        increment_keys(keys, held, table);
        counted += held;
        i = end;
    }
    return counted;
}

static inline void add_widened(uint64_t *into, __m256i counts)
{
    _mm512_storeu_si512(into,
                        _mm512_add_epi64(_mm512_loadu_si512(into), _mm512_cvtepu32_epi64(counts)));
}

static uint32_t drain(uint32_t *from, uint64_t *into)
{
    __m512i total = _mm512_setzero_si512();
    for (size_t i = 0; i < CAL_PAGE_BINS; i += LANES) {
        __m512i counts = _mm512_loadu_si512(from + i);
        total = _mm512_add_epi32(total, counts);
        add_widened(into + i, _mm512_castsi512_si256(counts));
        add_widened(into + i + LANES / 2, _mm512_extracti64x4_epi64(counts, 1));
        _mm512_storeu_si512(from + i, _mm512_setzero_si512());
    }
    return (uint32_t)_mm512_reduce_add_epi32(total);
}

const cal_kernels cal_kernels_avx512 = {"avx512", run, columns, count_keys, drain};

#endif
