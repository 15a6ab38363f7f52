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

static const __mmask16 ALL_LANES = UINT16_MAX;

SPECIALISED vectors load(cal_moment_arrays from, __mmask16 mask)
{
    return (vectors){_mm512_maskz_loadu_ps(mask, from.min), _mm512_maskz_loadu_ps(mask, from.max),
                     _mm512_maskz_loadu_ps(mask, from.sum)};
}

SPECIALISED void store(cal_moment_arrays into, __mmask16 mask, vectors moments)
{
    _mm512_mask_storeu_ps(into.min, mask, moments.min);
    _mm512_mask_storeu_ps(into.max, mask, moments.max);
    _mm512_mask_storeu_ps(into.sum, mask, moments.sum);
}

/* Compresses in a register: the form that stores is microcoded on AMD. */
SPECIALISED vectors take(vectors into, const float *values, __mmask16 mask, cursor *at)
{
    prefetch_ahead(values);
    __m512 x = mask == ALL_LANES ? _mm512_loadu_ps(values) : _mm512_maskz_loadu_ps(mask, values);
    if (at->counter) {
        __m512i bits = _mm512_castps_si512(x), keys = _mm512_srli_epi32(bits, CAL_KEY_SHIFT);
        __mmask16 nonzero = _mm512_test_epi32_mask(bits, _mm512_set1_epi32(INT32_MAX));
        _mm512_storeu_si512(at->tail, _mm512_mask_compress_epi32(keys, nonzero, keys));
        at->tail += __builtin_popcountl(nonzero);
    }
    return (vectors){_mm512_mask_min_ps(into.min, mask, into.min, x),
                     _mm512_mask_max_ps(into.max, mask, into.max, x), _mm512_add_ps(into.sum, x)};
}

/* Takes one vector from each row. Only values that may be written come with a `how`. */
SPECIALISED vectors take_rows(vectors moments, const float *values, size_t rows, size_t stride,
                              __mmask16 mask, const cal_clamping *how, cursor *at)
{
    for (size_t i = 0, count = rows * stride; i < count; count_ripe(at)) {
        for (size_t end = at_most(count, i + BURST_VALUES / LANES * stride); i < end; i += stride) {
            if (how)
                clamp_at((float *)values, i, LANES, *how);
            moments = take(moments, values + i, mask, at);
        }
    }
    return moments;
}

static cal_moments run(const float *values, size_t count, cal_counter *counter)
{
    vectors moments = {_mm512_set1_ps(INFINITY), _mm512_set1_ps(-INFINITY), _mm512_setzero_ps()};
    cursor at = cursor_open(counter);
    size_t rest = count % LANES;
    moments = take_rows(moments, values, count / LANES, LANES, ALL_LANES, NULL, &at);
    moments = take_rows(moments, values + count - rest, 1, LANES, first_lanes(rest), NULL, &at);
    cursor_close(at);
    return (cal_moments){_mm512_reduce_min_ps(moments.min), _mm512_reduce_max_ps(moments.max),
                         sum_lanes(moments.sum)};
}

SPECIALISED void fold_strip(const float *values, size_t rows, size_t stride, __mmask16 mask,
                            const cal_clamping *how, cal_moment_arrays into, cal_counter *counter)
{
    cursor at = cursor_open(counter);
    store(into, mask, take_rows(load(into, mask), values, rows, stride, mask, how, &at));
    cursor_close(at);
}

/* A function of its own leaves this loop all the registers. */
__attribute__((noinline, nonnull)) static void fold_whole(const float *values, size_t rows,
                                                          size_t stride,
                                                          const cal_moment_arrays *into,
                                                          cal_counter *counter)
{
    fold_strip(values, rows, stride, ALL_LANES, NULL, *into, counter);
}

__attribute__((nonnull)) static void columns(const float *values, size_t rows, size_t width,
                                             size_t stride, cal_moment_arrays into,
                                             cal_counter *counter)
{
    size_t strip = width > LANES ? STRIP_ROWS : rows;
    for (size_t row = 0; row < rows; row += strip) {
        size_t count = at_most(rows - row, strip);
        for (size_t i = 0; i < width; i += LANES) {
            const float *first = values + row * stride + i;
            cal_moment_arrays part = arrays_from(into, i);
            if (width - i >= LANES)
                fold_whole(first, count, stride, &part, counter);
            else
                fold_strip(first, count, stride, first_lanes(width - i), NULL, part, counter);
        }
    }
}

__attribute__((nonnull)) static void clamp_columns(float *values, size_t rows, size_t width,
                                                   cal_clamping how, cal_moment_arrays into,
                                                   cal_counter *counter)
{
    if (width == LANES) {
        fold_strip(values, rows, LANES, ALL_LANES, &how, into, counter);
        return;
    }
    clamp(values, rows * width, how);
    columns(values, rows, width, width, into, counter);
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

const cal_kernels cal_kernels_avx512 = {"avx512", run, columns, drain, clamp, clamp_columns};

#endif
