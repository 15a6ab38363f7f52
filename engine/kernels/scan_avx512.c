#include "engine/kernels/variants.h"

#if defined(__x86_64__) && defined(__AVX512F__)

#include <immintrin.h>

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

typedef struct {
    __m512 min, max, sum;
} vectors;

/* Compresses in a register: the form that stores is
 * microcoded on AMD. */
static inline vectors take(vectors into, const float *values, __mmask16 mask, cursor *at)
{
    prefetch_ahead(values);
    __m512 x = _mm512_maskz_loadu_ps(mask, values);
    if (at->counter) {
        __m512i bits = _mm512_castps_si512(x), keys = _mm512_srli_epi32(bits, CAL_KEY_SHIFT);
        __mmask16 nonzero = _mm512_test_epi32_mask(bits, _mm512_set1_epi32(INT32_MAX));
        _mm512_storeu_si512(at->tail, _mm512_mask_compress_epi32(keys, nonzero, keys));
        at->tail += __builtin_popcount(nonzero);
    }
    return (vectors){_mm512_mask_min_ps(into.min, mask, into.min, x),
                     _mm512_mask_max_ps(into.max, mask, into.max, x), _mm512_add_ps(into.sum, x)};
}

static cal_moments run(const float *values, size_t count, cal_counter *counter)
{
    vectors moments = {_mm512_set1_ps(INFINITY), _mm512_set1_ps(-INFINITY), _mm512_setzero_ps()};
    cursor at = cursor_open(counter);
    size_t whole = count - count % LANES;
    for (size_t i = 0; i < whole; count_ripe(&at))
        for (size_t end = at_most(whole, i + BURST_VALUES); i < end; i += LANES)
            moments = take(moments, values + i, first_lanes(LANES), &at);
    moments = take(moments, values + whole, first_lanes(count - whole), &at);
    count_ripe(&at);
    cursor_close(at);
    return (cal_moments){_mm512_reduce_min_ps(moments.min), _mm512_reduce_max_ps(moments.max),
                         sum_lanes(moments.sum)};
}

static inline void fold_strip(const float *values, size_t rows, size_t stride, __mmask16 mask,
                              cal_moment_arrays into, cursor *at)
{
    vectors moments = {_mm512_maskz_loadu_ps(mask, into.min), _mm512_maskz_loadu_ps(mask, into.max),
                       _mm512_maskz_loadu_ps(mask, into.sum)};
    for (size_t row = 0; row < rows; count_ripe(at))
        for (size_t end = at_most(rows, row + BURST_VALUES / LANES); row < end; row++)
            moments = take(moments, values + row * stride, mask, at);
    _mm512_mask_storeu_ps(into.min, mask, moments.min);
    _mm512_mask_storeu_ps(into.max, mask, moments.max);
    _mm512_mask_storeu_ps(into.sum, mask, moments.sum);
}

static void columns(const float *values, size_t rows, size_t width, size_t stride,
                    cal_moment_arrays into, cal_counter *counter)
{
    cursor at = cursor_open(counter);
    size_t strip = width > LANES ? STRIP_ROWS : rows;
    for (size_t row = 0; row < rows; row += strip)
        for (size_t i = 0; i < width; i += LANES)
            fold_strip(values + row * stride + i, at_most(rows - row, strip), stride,
                       first_lanes(width - i), arrays_from(into, i), &at);
    cursor_close(at);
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
        /* The pages of small values are nearly empty, and `into` is seldom in cache. */
        if (!_mm512_test_epi32_mask(counts, counts))
            continue;
        total = _mm512_add_epi32(total, counts);
        add_widened(into + i, _mm512_castsi512_si256(counts));
        add_widened(into + i + LANES / 2, _mm512_extracti64x4_epi64(counts, 1));
        _mm512_storeu_si512(from + i, _mm512_setzero_si512());
    }
    return (uint32_t)_mm512_reduce_add_epi32(total);
}

const cal_kernels cal_kernels_avx512 = {"avx512", run, columns, drain, clamp};

#endif
