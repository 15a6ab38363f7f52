#include "engine/kernels/variants.h"

#if defined(__x86_64__) && defined(__AVX2__)

#include <immintrin.h>

enum { LANES = 8 };

typedef struct {
    __m256 min, max, sum;
} vectors;

static inline vectors take(vectors into, const float *values)
{
    __m256 x = _mm256_loadu_ps(values);
    return (vectors){_mm256_min_ps(into.min, x), _mm256_max_ps(into.max, x),
                     _mm256_add_ps(into.sum, x)};
}

static inline void store(cal_moment_arrays into, vectors moments)
{
    _mm256_storeu_ps(into.min, moments.min);
    _mm256_storeu_ps(into.max, moments.max);
    _mm256_storeu_ps(into.sum, moments.sum);
}

static inline vectors load(cal_moment_arrays from)
{
    return (vectors){_mm256_loadu_ps(from.min), _mm256_loadu_ps(from.max),
                     _mm256_loadu_ps(from.sum)};
}

/* For each 8-bit mask, the places of its set bits, a nibble each. Built by the compiler from the
 * same for 4-bit masks, because PEXT, the usual way, is microcoded on AMD before Zen 3. */
#define BITS(m) (((m)&1) + ((m) >> 1 & 1) + ((m) >> 2 & 1) + ((m) >> 3 & 1))
#define PLACE(m, i) (((m) >> (i)&1U) * (i) << 4 * BITS((m) & ((1U << (i)) - 1)))
#define PLACES(m) (PLACE(m, 1) | PLACE(m, 2) | PLACE(m, 3))
#define PAIR(high, low) (PLACES(low) | (PLACES(high) | 0x4444U) << 4 * BITS(low))
#define FOUR(high, low)                                                                            \
    PAIR(high, low), PAIR(high, (low) + 1), PAIR(high, (low) + 2), PAIR(high, (low) + 3)
#define ROW(high) FOUR(high, 0), FOUR(high, 4), FOUR(high, 8), FOUR(high, 12)
#define ROWS(high) ROW(high), ROW((high) + 1), ROW((high) + 2), ROW((high) + 3)
static const uint32_t set_places[256] = {ROWS(0), ROWS(4), ROWS(8), ROWS(12)};

static inline size_t append_keys(const float *values, uint32_t *keys)
{
    __m256i bits = _mm256_castps_si256(_mm256_loadu_ps(values));
    __m256i zero = _mm256_cmpeq_epi32(_mm256_slli_epi32(bits, 1), _mm256_setzero_si256());
    unsigned nonzero = 0xFFU ^ (unsigned)_mm256_movemask_ps(_mm256_castsi256_ps(zero));
    __m256i order = _mm256_srlv_epi32(_mm256_set1_epi32((int)set_places[nonzero]),
                                      _mm256_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28));
    _mm256_storeu_si256((__m256i *)keys,
                        _mm256_permutevar8x32_epi32(_mm256_srli_epi32(bits, CAL_KEY_SHIFT), order));
    return (size_t)__builtin_popcount(nonzero);
}

#include "engine/kernels/unmasked.h"

static uint32_t drain(uint32_t *from, uint64_t *into)
{
    __m128i total = _mm_setzero_si128();
    for (size_t i = 0; i < CAL_PAGE_BINS; i += LANES / 2) {
        __m128i counts = _mm_loadu_si128((__m128i *)(from + i));
        __m256i *wide = (__m256i *)(into + i);
        total = _mm_add_epi32(total, counts);
        _mm256_storeu_si256(
            wide, _mm256_add_epi64(_mm256_loadu_si256(wide), _mm256_cvtepu32_epi64(counts)));
        _mm_storeu_si128((__m128i *)(from + i), _mm_setzero_si128());
    }
    total = _mm_hadd_epi32(total, total);
    return (uint32_t)_mm_cvtsi128_si32(_mm_hadd_epi32(total, total));
}

const cal_kernels cal_kernels_avx2 = {"avx2", run, columns, drain, clamp, clamp_columns};

#endif
