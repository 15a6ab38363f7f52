#include "tests/unit/kernel_sweep.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SHORT_LENGTHS = 100, ALIGNMENTS = 16, MAX_WIDTH = 50 };

typedef enum { DENSE, HALF_ZEROS, ANY_BITS, FLAVOURS } flavour;

typedef struct {
    const cal_kernels *kernels, *scalar;
    unsigned state;
    flavour flavour;
    cal_counter counters[2];
} sweep;

static uint32_t bits_of(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static float draw(sweep *s)
{
    static const float special[] = {NAN, INFINITY, -INFINITY, -3e38F, 1e-45F, -1e-45F, 0, -0.0F};
    unsigned choice = (unsigned)rand_r(&s->state) >> 8;
    if (s->flavour == HALF_ZEROS && choice % 2)
        return choice % 4 == 1 ? 0.0F : -0.0F;
    if (s->flavour != ANY_BITS)
        return (float)(rand_r(&s->state) - RAND_MAX / 3) * 1e-8F;
    uint32_t bits = (uint32_t)rand_r(&s->state) << 1 ^ choice;
    float value;
    memcpy(&value, &bits, sizeof value);
    return choice % 32 ? value : special[choice / 32 % 8];
}

/* The values end where the block does, so that a sanitizer sees any read beyond them. */
static float *draw_block(sweep *s, size_t count)
{
    float *block = malloc(count ? count * sizeof *block : 1);
    if (!block)
        abort();
    for (size_t i = 0; i < count; i++)
        block[i] = draw(s);
    return block;
}

static bool same_moments(cal_moments a, cal_moments b)
{
    if (!isfinite(a.sum) || !isfinite(b.sum))
        return !isfinite(a.sum) && !isfinite(b.sum);
    return a.min == b.min && a.max == b.max && bits_of(a.sum) == bits_of(b.sum);
}

/* Keys are left waiting from call to call. A count in a wrong bin is found at the end. */
static bool same_totals(const sweep *s)
{
    const cal_counter *a = &s->counters[0], *b = &s->counters[1];
    return a->counted + a->tail - a->head == b->counted + b->tail - b->head;
}

static bool clamps_alike(sweep *s, const float *values, size_t count)
{
    float *addend = draw_block(s, count), *clamped = draw_block(s, count);
    bool adds = rand_r(&s->state) % 2, same = true;
    memcpy(clamped, values, count * sizeof *values);
    s->kernels->clamp(clamped, count, (cal_clamping){adds ? addend : NULL, -1, 6});
    for (size_t i = 0; i < count; i++) {
        float sum = values[i] + (adds ? addend[i] : 0);
        same = same && (isnan(sum) ? isnan(clamped[i]) : clamped[i] == fminf(fmaxf(sum, -1), 6));
    }
    free(addend);
    free(clamped);
    return same;
}

static bool same_for_run(sweep *s, size_t count, size_t offset)
{
    float *block = draw_block(s, offset + count);
    const float *values = block + offset;
    cal_moments expected = s->scalar->run(values, count, &s->counters[1]);
    bool same = same_moments(s->kernels->run(values, count, &s->counters[0]), expected) &&
                same_moments(s->kernels->run(values, count, NULL), expected) && same_totals(s) &&
                clamps_alike(s, values, count);
    free(block);
    if (!same)
        printf("run or clamp differs at length %zu, offset %zu\n", count, offset);
    return same;
}

typedef struct {
    float min[MAX_WIDTH + 1], max[MAX_WIDTH + 1], sum[MAX_WIDTH + 1];
} column_moments;

static cal_moment_arrays start_columns(column_moments *moments)
{
    for (size_t i = 0; i <= MAX_WIDTH; i++)
        moments->min[i] = moments->max[i] = moments->sum[i] = (float)i / 8;
    return (cal_moment_arrays){moments->min, moments->max, moments->sum};
}

static bool same_columns(const sweep *s, const column_moments *a, const column_moments *b)
{
    bool same = same_totals(s);
    for (size_t i = 0; i <= MAX_WIDTH; i++)
        same = same && same_moments((cal_moments){a->min[i], a->max[i], a->sum[i]},
                                    (cal_moments){b->min[i], b->max[i], b->sum[i]});
    return same;
}

static bool same_for_columns(sweep *s, size_t rows, size_t width, size_t offset)
{
    size_t stride = width + offset % 3;
    float *block = draw_block(s, offset + (rows ? (rows - 1) * stride + width : width));
    column_moments found, expected;
    s->kernels->columns(block + offset, rows, width, stride, start_columns(&found),
                        &s->counters[0]);
    s->scalar->columns(block + offset, rows, width, stride, start_columns(&expected),
                       &s->counters[1]);
    free(block);
    bool same = same_columns(s, &found, &expected);
    if (!same)
        printf("columns differs at %zu rows of %zu, offset %zu\n", rows, width, offset);
    return same;
}

/* Which NaN comes of adding two is not specified, so the addend has none. */
static bool same_for_clamp_columns(sweep *s, size_t rows, size_t width, size_t offset)
{
    size_t count = rows * width;
    float *block = draw_block(s, offset + count), *values = block + offset;
    float *copy = draw_block(s, count), *addend = draw_block(s, count);
    for (size_t i = 0; i < count; i++) {
        copy[i] = values[i];
        addend[i] = isnan(addend[i]) ? 1 : addend[i];
    }
    cal_clamping how = {rand_r(&s->state) % 2 ? addend : NULL, offset % 2 ? 0 : -INFINITY, 6};
    column_moments found, expected;
    s->kernels->clamp_columns(values, rows, width, how, start_columns(&found), &s->counters[0]);
    s->scalar->clamp(copy, count, how);
    s->scalar->columns(copy, rows, width, width, start_columns(&expected), &s->counters[1]);
    bool same = same_columns(s, &found, &expected);
    for (size_t i = 0; i < count; i++)
        same = same && bits_of(values[i]) == bits_of(copy[i]);
    free(block);
    free(copy);
    free(addend);
    if (!same)
        printf("clamp_columns differs at %zu rows of %zu, offset %zu\n", rows, width, offset);
    return same;
}

static bool same_for_drain(sweep *s)
{
    cal_counter_flush(&s->counters[0]);
    cal_counter_flush(&s->counters[1]);
    bool same =
        memcmp(s->counters[0].table, s->counters[1].table, sizeof s->counters[0].table) == 0;
    uint64_t into[2][CAL_PAGE_BINS];
    for (size_t i = 0; i < CAL_PAGE_BINS; i++)
        into[0][i] = into[1][i] = UINT32_MAX - i;
    for (size_t key = 0; key < CAL_KEY_COUNT; key += CAL_PAGE_BINS)
        same &= s->kernels->drain(s->counters[0].table + key, into[0]) ==
                s->scalar->drain(s->counters[1].table + key, into[1]);
    same = same && memcmp(into[0], into[1], sizeof into[0]) == 0 &&
           memcmp(s->counters[0].table, s->counters[1].table, sizeof s->counters[0].table) == 0;
    if (!same)
        printf("the tables differ before or after drain\n");
    return same;
}

static bool same_for_flavour(sweep *s)
{
    static const size_t long_lengths[] = {1007, 1023, 1024, 1025, 1040, 2047, 2048, 2049, 5003};
    static const size_t row_counts[] = {0, 1, 2, 15, 16, 17, 35, 67};
    bool same = true;
    for (size_t offset = 0; offset < ALIGNMENTS; offset++) {
        for (size_t count = 0; count <= SHORT_LENGTHS; count++)
            same = same && same_for_run(s, count, offset);
        for (size_t i = 0; i < sizeof long_lengths / sizeof *long_lengths; i++)
            same = same && same_for_run(s, long_lengths[i], offset);
        for (size_t width = 0; width <= MAX_WIDTH; width++)
            for (size_t i = 0; i < sizeof row_counts / sizeof *row_counts; i++)
                same = same && same_for_columns(s, row_counts[i], width, offset) &&
                       same_for_clamp_columns(s, row_counts[i], width, offset);
    }
    return same && same_for_drain(s);
}

bool kernels_match_scalar(const cal_kernels *kernels, unsigned seed)
{
    sweep *s = calloc(1, sizeof *s);
    if (!s)
        abort();
    s->kernels = kernels;
    s->scalar = cal_kernels_available()[0];
    s->state = seed;
    bool same = true;
    for (s->flavour = DENSE; same && s->flavour < FLAVOURS; s->flavour++)
        same = same_for_flavour(s);
    free(s);
    printf("%s kernels %s the scalar ones (seed %u)\n", kernels->name,
           same ? "match" : "DIFFER from", seed);
    return same;
}
