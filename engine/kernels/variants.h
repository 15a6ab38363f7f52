/* What the kernel sets share. Private to this folder. */
#pragma once

#include "engine/kernels/kernels.h"

#include <math.h>
#include <string.h>

extern const cal_kernels cal_kernels_scalar, cal_kernels_avx2, cal_kernels_avx512, cal_kernels_neon;

enum {
    BURST_VALUES = 256, /* the most values to scan between two calls of count_ripe() */
    BURST_KEYS = 32,
    HELD_KEYS = 8,
    PREFETCH_BYTES = 2048,
    QUEUE_LAG = 128, /* younger keys may still be on their way to the cache */
    STRIP_ROWS = 16, /* rows that `columns` walks down at a time, few enough to be prefetched */
};

/* A counter's queue while a kernel holds it in registers. */
typedef struct {
    cal_counter *counter;
    uint32_t *head, *tail;
} cursor;

static inline cursor cursor_open(cal_counter *counter)
{
    if (!counter)
        return (cursor){0};
    return (cursor){counter, counter->keys + counter->head, counter->keys + counter->tail};
}

static inline void cursor_close(cursor at)
{
    if (at.counter) {
        at.counter->head = (size_t)(at.head - at.counter->keys);
        at.counter->tail = (size_t)(at.tail - at.counter->keys);
    }
}

/* For code that must be compiled anew for each caller's constant arguments. */
#define SPECIALISED __attribute__((always_inline)) static inline

/* Plain increments beat gather and scatter instructions, which must resolve conflicts. Each bin's
 * address is held in a register first: the keys' loads then wait for no store, and an increment
 * without an index takes fewer micro-operations on Intel's cores. Inlined, it would be short of
 * registers. `count` is a multiple of BURST_KEYS. */
__attribute__((noinline, unused)) static void count_bursts(uint32_t *table, const uint32_t *keys,
                                                           size_t count)
{
    for (const uint32_t *end = keys + count; keys < end;) {
#pragma GCC unroll 4
        for (size_t done = 0; done < BURST_KEYS; done += HELD_KEYS, keys += HELD_KEYS) {
            uint32_t *bins[HELD_KEYS];
#pragma GCC unroll 8
            for (size_t i = 0; i < HELD_KEYS; i++) {
                bins[i] = table + keys[i];
                __asm__ volatile("" : "+r"(bins[i]));
            }
#pragma GCC unroll 8
            for (size_t i = 0; i < HELD_KEYS; i++)
                ++*bins[i];
        }
    }
}

/* Counts the older keys, and leaves room for another burst and one vector. */
SPECIALISED void count_ripe(cursor *at)
{
    cal_counter *counter = at->counter;
    if (!counter)
        return;
    size_t waiting = (size_t)(at->tail - at->head);
    if (waiting >= QUEUE_LAG + BURST_KEYS) {
        size_t ripe = (waiting - QUEUE_LAG) / BURST_KEYS * BURST_KEYS;
        count_bursts(counter->table, at->head, ripe);
        at->head += ripe;
        counter->counted += ripe;
    }
    if (at->tail > counter->keys + CAL_QUEUE_KEYS - BURST_VALUES - CAL_SUM_LANES) {
        /* A fixed size, which is at least what waits, compiles to a few vector moves. */
        uint32_t *last = at->tail - (QUEUE_LAG + BURST_KEYS);
#pragma GCC unroll 16
        for (size_t i = 0; i < QUEUE_LAG + BURST_KEYS; i += CAL_SUM_LANES)
            memcpy(counter->keys + i, last + i, CAL_SUM_LANES * sizeof *last);
        at->head = counter->keys + (at->head - last);
        at->tail = counter->keys + QUEUE_LAG + BURST_KEYS;
    }
}

/* The hardware's prefetcher stops at each page's end. This may look beyond the values, harmlessly.
 */
static inline void prefetch_ahead(const float *values)
{
    __builtin_prefetch((const char *)values + PREFETCH_BYTES);
}

static inline size_t at_most(size_t count, size_t limit)
{
    return count < limit ? count : limit;
}

static inline cal_moment_arrays arrays_from(cal_moment_arrays arrays, size_t column)
{
    return (cal_moment_arrays){arrays.min + column, arrays.max + column, arrays.sum + column};
}

static inline float clamped(float value, float low, float high)
{
    value = value < low ? low : value;
    return value > high ? high : value;
}

/* With a constant count, simple enough for the compiler to vectorise with each file's own
 * instructions. */
SPECIALISED void clamp_some(float *restrict values, const float *restrict addend, size_t count,
                            float low, float high)
{
    if (addend) {
        prefetch_ahead(addend);
        for (size_t i = 0; i < count; i++)
            values[i] = clamped(values[i] + addend[i], low, high);
    } else {
        for (size_t i = 0; i < count; i++)
            values[i] = clamped(values[i], low, high);
    }
}

SPECIALISED void clamp_at(float *values, size_t offset, size_t count, cal_clamping how)
{
    clamp_some(values + offset, cal_clamping_from(how, offset).addend, count, how.low, how.high);
}

static inline void clamp(float *values, size_t count, cal_clamping how)
{
    size_t whole = count - count % CAL_SUM_LANES;
    for (size_t i = 0; i < whole; i += CAL_SUM_LANES) {
        prefetch_ahead(values + i);
        clamp_at(values, i, CAL_SUM_LANES, how);
    }
    clamp_at(values, whole, count - whole, how);
}

/* The running moments of `run`. */
typedef struct {
    float min[CAL_SUM_LANES], max[CAL_SUM_LANES], sum[CAL_SUM_LANES];
} cal_lanes;

static inline cal_lanes cal_lanes_start(void)
{
    cal_lanes lanes = {0};
    for (size_t i = 0; i < CAL_SUM_LANES; i++) {
        lanes.min[i] = INFINITY;
        lanes.max[i] = -INFINITY;
    }
    return lanes;
}

/* Takes in the last values of a run, which start at lane 0, and reduces the lanes. */
cal_moments cal_lanes_finish(cal_lanes *lanes, const float *values, size_t count,
                             cal_counter *counter);
