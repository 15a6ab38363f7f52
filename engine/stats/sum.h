/* A sum of floats with no rounding, so that its terms may come in any order.
 *
 * A finite float is a 24-bit integer times 2^(e - 149), with e in 0..253. Limb e / 64 takes that
 * integer shifted by e % 64, in two's complement, which leaves room for 2^40 terms. */
#pragma once

#include <stdint.h>
#include <string.h>

enum { CAL_SUM_LIMBS = 4 };

typedef unsigned __int128 cal_u128;

typedef struct {
    cal_u128 limbs[CAL_SUM_LIMBS];
} cal_sum;

static inline uint32_t cal_float_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float cal_bits_float(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* The value must be finite. */
static inline void cal_sum_add(cal_sum *sum, float value)
{
    uint32_t bits = cal_float_bits(value), biased = bits >> 23 & 0xFF, normal = biased != 0;
    int64_t significand = (bits & 0x7FFFFF) | normal << 23;
    uint32_t exponent = biased - normal;
    int64_t sign = (int32_t)bits >> 31, term = (significand ^ sign) - sign;
    /* Shifting the halves apart is shorter than the compiler's general 128-bit shift. */
    uint64_t low = (uint64_t)term << exponent % 64;
    uint64_t high = (uint64_t)(term >> 1 >> (63 - exponent % 64));
    sum->limbs[exponent / 64] += (cal_u128)high << 64 | low;
}

static inline void cal_sum_merge(cal_sum *into, const cal_sum *other)
{
    for (int i = 0; i < CAL_SUM_LIMBS; i++)
        into->limbs[i] += other->limbs[i];
}

static inline double cal_sum_value(const cal_sum *sum)
{
    static const double units[CAL_SUM_LIMBS] = {0x1p-149, 0x1p-85, 0x1p-21, 0x1p43};
    double value = 0;
    for (int i = CAL_SUM_LIMBS - 1; i >= 0; i--)
        value += (double)(__int128)sum->limbs[i] * units[i];
    return value;
}
