/* The loops that touch every observed value. The scalar set defines the results, and the others
 * match it bit for bit, so sums are specified down to their order. Kernels allocate nothing and
 * accept any alignment. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum {
    CAL_KEY_SHIFT = 15, /* a histogram key is a float's sign, exponent and top 8 mantissa bits */
    CAL_KEY_COUNT = 1 << (32 - CAL_KEY_SHIFT),
    CAL_PAGE_BINS = 256, /* the keys of one sign and exponent */
    CAL_SUM_LANES = 16,
};

/* `min` and `max` are meaningful only if `sum` is finite, which shows that every value was. The
 * sign of a zero among them is unspecified. */
typedef struct {
    float min, max, sum;
} cal_moments;

/* One array for each moment, with an element for each channel. */
typedef struct {
    float *min, *max, *sum;
} cal_moment_arrays;

typedef struct {
    const char *name;

    /* Value i is added to lane i % 16; then lane j takes in lane j + 8, j + 4, j + 2 and j + 1. */
    cal_moments (*run)(const float *values, size_t count);

    /* Folds the first `width` values of each row into `into`, from the first row to the last. */
    void (*columns)(const float *values, size_t rows, size_t width, size_t stride,
                    cal_moment_arrays into);

    /* Adds one to table[key] for each value but the zeros, and returns how many those were. */
    size_t (*count)(const float *values, size_t count, uint32_t *table);

    /* Moves one page of counts, which total under 2^32, and returns that total. */
    uint32_t (*drain)(uint32_t *from, uint64_t *into);
} cal_kernels;

/* The sets that this CPU can run: the scalar one, faster and faster ones, then NULL. */
const cal_kernels *const *cal_kernels_available(void);
const cal_kernels *cal_kernels_best(void);
