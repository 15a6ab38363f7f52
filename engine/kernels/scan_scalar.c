#include "engine/kernels/variants.h"

#include <math.h>
#include <string.h>

static inline void take(cal_moment_arrays into, size_t at, cal_moments moments)
{
    into.min[at] = moments.min < into.min[at] ? moments.min : into.min[at];
    into.max[at] = moments.max > into.max[at] ? moments.max : into.max[at];
    into.sum[at] += moments.sum;
}

cal_moments cal_lanes_finish(cal_lanes *lanes, const float *values, size_t count)
{
    cal_moment_arrays into = {lanes->min, lanes->max, lanes->sum};
    for (size_t i = 0; i < count; i++)
        take(into, i % CAL_SUM_LANES, (cal_moments){values[i], values[i], values[i]});
    for (size_t half = CAL_SUM_LANES / 2; half > 0; half /= 2)
        for (size_t i = half; i < 2 * half; i++)
            take(into, i - half, (cal_moments){into.min[i], into.max[i], into.sum[i]});
    return (cal_moments){into.min[0], into.max[0], into.sum[0]};
}

static cal_moments run(const float *values, size_t count)
{
    cal_lanes lanes = {0};
    for (size_t i = 0; i < CAL_SUM_LANES; i++) {
        lanes.min[i] = INFINITY;
        lanes.max[i] = -INFINITY;
    }
    return cal_lanes_finish(&lanes, values, count);
}

static void columns(const float *values, size_t rows, size_t width, size_t stride,
                    cal_moment_arrays into)
{
    for (size_t row = 0; row < rows; row++, values += stride)
        for (size_t i = 0; i < width; i++)
            take(into, i, (cal_moments){values[i], values[i], values[i]});
}

static size_t count_keys(const float *values, size_t count, uint32_t *table)
{
    size_t counted = 0;
    for (size_t i = 0; i < count; i++) {
        uint32_t bits;
        memcpy(&bits, &values[i], sizeof bits);
        if (bits << 1) {
            table[bits >> CAL_KEY_SHIFT]++;
            counted++;
        }
    }
    return counted;
}

static uint32_t drain(uint32_t *from, uint64_t *into)
{
    uint32_t total = 0;
    for (size_t i = 0; i < CAL_PAGE_BINS; i++) {
        total += from[i];
        into[i] += from[i];
        from[i] = 0;
    }
    return total;
}

const cal_kernels cal_kernels_scalar = {"scalar", run, columns, count_keys, drain};
