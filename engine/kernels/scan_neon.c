#include "engine/kernels/variants.h"

#if defined(__aarch64__)

#include <arm_neon.h>

enum { LANES = 4 };

typedef struct {
    float32x4_t min, max, sum;
} vectors;

static inline vectors take(vectors into, const float *values)
{
    float32x4_t x = vld1q_f32(values);
    return (vectors){vminq_f32(into.min, x), vmaxq_f32(into.max, x), vaddq_f32(into.sum, x)};
}

static inline void store(cal_moment_arrays into, vectors moments)
{
    vst1q_f32(into.min, moments.min);
    vst1q_f32(into.max, moments.max);
    vst1q_f32(into.sum, moments.sum);
}

static inline vectors load(cal_moment_arrays from)
{
    return (vectors){vld1q_f32(from.min), vld1q_f32(from.max), vld1q_f32(from.sum)};
}

/* For each 4-bit mask, the byte shuffle that moves its lanes to the front. */
#define LANE(i) (0x03020100U + 0x04040404U * (i))
static const uint32_t to_front[16][LANES] = {
    {0},
    {LANE(0)},
    {LANE(1)},
    {LANE(0), LANE(1)},
    {LANE(2)},
    {LANE(0), LANE(2)},
    {LANE(1), LANE(2)},
    {LANE(0), LANE(1), LANE(2)},
    {LANE(3)},
    {LANE(0), LANE(3)},
    {LANE(1), LANE(3)},
    {LANE(0), LANE(1), LANE(3)},
    {LANE(2), LANE(3)},
    {LANE(0), LANE(2), LANE(3)},
    {LANE(1), LANE(2), LANE(3)},
    {LANE(0), LANE(1), LANE(2), LANE(3)},
};

static inline size_t append_keys(const float *values, uint32_t *keys)
{
    /* One sum across the lanes gives the mask in its low nibble and the count above it. */
    static const uint32_t weights[LANES] = {0x11, 0x12, 0x14, 0x18};
    uint32x4_t bits = vreinterpretq_u32_f32(vld1q_f32(values));
    uint32x4_t nonzero = vtstq_u32(bits, vdupq_n_u32(INT32_MAX));
    uint32_t summary = vaddvq_u32(vandq_u32(nonzero, vld1q_u32(weights)));
    uint8x16_t order = vreinterpretq_u8_u32(vld1q_u32(to_front[summary & 0xF]));
    uint8x16_t all = vreinterpretq_u8_u32(vshrq_n_u32(bits, CAL_KEY_SHIFT));
    vst1q_u32(keys, vreinterpretq_u32_u8(vqtbl1q_u8(all, order)));
    return summary >> 4;
}

#include "engine/kernels/unmasked.h"

static uint32_t drain(uint32_t *from, uint64_t *into)
{
    uint32x4_t total = vdupq_n_u32(0);
    for (size_t i = 0; i < CAL_PAGE_BINS; i += LANES) {
        uint32x4_t counts = vld1q_u32(from + i);
        total = vaddq_u32(total, counts);
        vst1q_u64(into + i, vaddw_u32(vld1q_u64(into + i), vget_low_u32(counts)));
        vst1q_u64(into + i + 2, vaddw_high_u32(vld1q_u64(into + i + 2), counts));
        vst1q_u32(from + i, vdupq_n_u32(0));
    }
    return vaddvq_u32(total);
}

const cal_kernels cal_kernels_neon = {"neon", run, columns, drain, clamp, clamp_columns};

#endif
