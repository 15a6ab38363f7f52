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

/* Adds `addend`, unless it is NULL, and clamps, in place. NaN stays. */
typedef struct cal_clamping {
    const float *addend;
    float low, high;
} cal_clamping;

/* The same for the values from `offset` on. */
static inline cal_clamping cal_clamping_from(cal_clamping how, size_t offset)
{
    return (cal_clamping){how.addend ? how.addend + offset : NULL, how.low, how.high};
}

/* Counts the keys of non-zero values. A core commits at best one scattered store a cycle, and that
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
     * `counter` may be NULL, here alone. */
    cal_moments (*run)(const float *values, size_t count, cal_counter *counter);

    /* Folds the first `width` values of each row into `into`, from the first row to the last. */
    void (*columns)(const float *values, size_t rows, size_t width, size_t stride,
                    cal_moment_arrays into, cal_counter *counter);

    /* Moves one page of counts, which total under 2^32, and returns that total. */
    uint32_t (*drain)(uint32_t *from, uint64_t *into);

    void (*clamp)(float *values, size_t count, cal_clamping how);

    /* `clamp`, then `columns`, on rows with no gap between them. Rows of one vector take a single
     * sweep, in which fetching the addend costs no time of its own. */
    void (*clamp_columns)(float *values, size_t rows, size_t width, cal_clamping how,
                          cal_moment_arrays into, cal_counter *counter);
} cal_kernels;

/* The sets that this CPU can run: the scalar one, faster and faster ones, then NULL. */
const cal_kernels *const *cal_kernels_available(void);
const cal_kernels *cal_kernels_best(void);
