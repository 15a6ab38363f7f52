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
    CAL_QUEUE_KEYS = 1536,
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

/* Counts the keys of non-zero values. A core commits about one scattered store a cycle, and that
 * is all that scanning needs to cost: keys wait in a short queue, so that their increments overlap
 * with the vector work on later values. Zero is empty. */
typedef struct {
    uint32_t table[CAL_KEY_COUNT];
    size_t counted;    /* the table's total, kept by whoever changes it */
    size_t head, tail; /* keys[head..tail) are not in the table yet */
    uint32_t keys[CAL_QUEUE_KEYS];
} cal_counter;

/* Moves the waiting keys to the table. */
void cal_counter_flush(cal_counter *counter);

typedef struct {
    const char *name;

    /* Value i is added to lane i % 16; then lane j takes in lane j + 8, j + 4, j + 2 and j + 1.
     * `counter` may be NULL. */
    cal_moments (*run)(const float *values, size_t count, cal_counter *counter);

    /* Folds the first `width` values of each row into `into`, from the first row to the last. */
    void (*columns)(const float *values, size_t rows, size_t width, size_t stride,
                    cal_moment_arrays into, cal_counter *counter);

    /* Moves one page of counts, which total under 2^32, and returns that total. */
    uint32_t (*drain)(uint32_t *from, uint64_t *into);

    /* Adds `addend`, unless it is NULL, and clamps, in place. NaN stays. */
    void (*clamp)(float *values, const float *addend, size_t count, float low, float high);
} cal_kernels;

/* The sets that this CPU can run: the scalar one, faster and faster ones, then NULL. */
const cal_kernels *const *cal_kernels_available(void);
const cal_kernels *cal_kernels_best(void);
