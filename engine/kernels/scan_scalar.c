#include "engine/kernels/variants.h"

static inline void take(cal_moment_arrays into, size_t at, cal_moments moments)
{
    into.min[at] = moments.min < into.min[at] ? moments.min : into.min[at];
    into.max[at] = moments.max > into.max[at] ? moments.max : into.max[at];
    into.sum[at] += moments.sum;
}

static void count_keys(const float *values, size_t count, cal_counter *counter)
{
    cursor at = cursor_open(counter);
    for (size_t i = 0; counter && i < count; count_ripe(&at)) {
        for (size_t end = at_most(count, i + BURST_VALUES); i < end; i++) {
            uint32_t bits;
            memcpy(&bits, &values[i], sizeof bits);
            *at.tail = bits >> CAL_KEY_SHIFT;
            at.tail += bits << 1 != 0;
        }
    }
    cursor_close(at);
}

void cal_counter_flush(cal_counter *counter)
{
    for (size_t i = counter->head; i < counter->tail; i++)
        counter->table[counter->keys[i]]++;
    counter->counted += counter->tail - counter->head;
    counter->head = counter->tail = 0;
}

cal_moments cal_lanes_finish(cal_lanes *lanes, const float *values, size_t count,
                             cal_counter *counter)
{
    count_keys(values, count, counter);
    cal_moment_arrays into = {lanes->min, lanes->max, lanes->sum};
    for (size_t i = 0; i < count; i++)
        take(into, i % CAL_SUM_LANES, (cal_moments){values[i], values[i], values[i]});
    for (size_t half = CAL_SUM_LANES / 2; half > 0; half /= 2)
        for (size_t i = half; i < 2 * half; i++)
            take(into, i - half, (cal_moments){into.min[i], into.max[i], into.sum[i]});
    return (cal_moments){into.min[0], into.max[0], into.sum[0]};
}

static cal_moments run(const float *values, size_t count, cal_counter *counter)
{
    cal_lanes lanes = cal_lanes_start();
    return cal_lanes_finish(&lanes, values, count, counter);
}

static void columns(const float *values, size_t rows, size_t width, size_t stride,
                    cal_moment_arrays into, cal_counter *counter)
{
    for (size_t row = 0; row < rows; row++, values += stride) {
        count_keys(values, width, counter);
        for (size_t i = 0; i < width; i++)
            take(into, i, (cal_moments){values[i], values[i], values[i]});
    }
}

static void clamp_columns(float *values, size_t rows, size_t width, cal_clamping how,
                          cal_moment_arrays into, cal_counter *counter)
{
    clamp(values, rows * width, how);
    columns(values, rows, width, width, into, counter);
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

const cal_kernels cal_kernels_scalar = {"scalar", run, columns, drain, clamp, clamp_columns};
