/* Values are taken in pieces that fit the cache: first their moments, then their keys, which go to
 * a table of 32-bit counts that all tensors share and so stays hot. The table is drained into the
 * tensor's histogram at the end. A piece's sum is rounded, but the same way whenever it is seen;
 * from there on sums are exact. */
#include "engine/stats/collect.h"

enum {
    PIECE_VALUES = 1 << 15,
    PIECE_ROWS = 2048,
    FEW_VALUES = 512, /* below this, draining the table would cost more than it saves */
    DRAIN_AT = 1 << 30,
};

struct cal_collector {
    const cal_kernels *kernels;
    uint32_t table[CAL_KEY_COUNT];
    float min[CAL_MAX_CHANNELS], max[CAL_MAX_CHANNELS], sum[CAL_MAX_CHANNELS];
    float unpadded[PIECE_VALUES];
};

/* A sample is [outer][groups][rows][block], and channel = group * block + place in the block. */
typedef struct {
    size_t samples, outer, groups, rows, block, channels;
} layout;

typedef struct {
    cal_collector *collector;
    cal_tensor_stats *tensor;
    cal_channels *channels; /* NULL when they are not kept */
    bool direct;            /* count straight into the histogram */
    bool saw_special;
    size_t pending; /* counts in the table */
    cal_range sample, batch;
} scan;

cal_collector *cal_collector_create(void)
{
    cal_collector *collector = cal_alloc(1, sizeof *collector);
    collector->kernels = cal_kernels_best();
    return collector;
}

void cal_collector_free(cal_collector *collector)
{
    free(collector);
}

static bool page_is_empty(const uint32_t *counts)
{
    uint32_t any = 0;
    for (size_t i = 0; i < CAL_PAGE_BINS; i++)
        any |= counts[i];
    return !any;
}

static void drain_page(scan *s, size_t page)
{
    uint32_t *from = s->collector->table + page * CAL_PAGE_BINS;
    cal_histogram *histogram = &s->tensor->histogram;
    if (histogram->pages[page] || !page_is_empty(from))
        s->pending -= s->collector->kernels->drain(from, cal_histogram_page(histogram, page));
}

/* Walks down from the largest exponent until every count is accounted for. */
static void drain_table(scan *s)
{
    for (size_t sign = 0; s->saw_special && sign < 2; sign++) {
        uint64_t discarded[CAL_PAGE_BINS] = {0};
        size_t page = sign * CAL_NEGATIVE_PAGES + CAL_SPECIAL_EXPONENT;
        s->pending -=
            s->collector->kernels->drain(s->collector->table + page * CAL_PAGE_BINS, discarded);
    }
    cal_range seen = cal_range_union(s->batch, s->sample);
    int positive = seen.high > 0 ? (int)(cal_key_of(seen.high) / CAL_PAGE_BINS) : -1;
    int negative = seen.low < 0 ? (int)(cal_key_of(-seen.low) / CAL_PAGE_BINS) : -1;
    for (int exponent = CAL_MAX(positive, negative); s->pending && exponent >= 0; exponent--) {
        if (exponent <= positive)
            drain_page(s, (size_t)exponent);
        if (exponent <= negative)
            drain_page(s, CAL_NEGATIVE_PAGES + (size_t)exponent);
    }
}

static void count_directly(scan *s, const float *values, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        uint32_t key = cal_key_of(values[i]);
        if (values[i] == 0)
            s->tensor->zeros++;
        else if (isfinite(values[i]))
            cal_histogram_page(&s->tensor->histogram, key / CAL_PAGE_BINS)[key % CAL_PAGE_BINS]++;
    }
}

/* Their moments must have been taken already. */
static void count_values(scan *s, const float *values, size_t count)
{
    s->tensor->finite += count;
    if (s->direct) {
        count_directly(s, values, count);
        return;
    }
    size_t counted = s->collector->kernels->count(values, count, s->collector->table);
    s->tensor->zeros += count - counted;
    s->pending += counted;
    if (s->pending >= DRAIN_AT)
        drain_table(s);
}

static inline void take_moments(scan *s, size_t channel, cal_moments moments)
{
    s->sample.low = CAL_MIN(s->sample.low, moments.min);
    s->sample.high = CAL_MAX(s->sample.high, moments.max);
    cal_channels *channels = s->channels;
    if (channels) {
        channels->min[channel] = CAL_MIN(channels->min[channel], moments.min) + 0.0F;
        channels->max[channel] = CAL_MAX(channels->max[channel], moments.max) + 0.0F;
        cal_sum_add(&channels->sums[channel], moments.sum);
    }
}

/* For a channel whose sum was not finite: it holds NaN or infinity, or the sum overflowed. */
static void take_one_by_one(scan *s, size_t channel, const float *values, size_t count,
                            size_t stride)
{
    for (size_t i = 0; i < count; i++) {
        float value = values[i * stride];
        if (isfinite(value)) {
            take_moments(s, channel, (cal_moments){value, value, value});
            continue;
        }
        s->saw_special = true;
        s->tensor->finite--; /* count_values() is about to add it */
        *(isnan(value) ? &s->tensor->nans : &s->tensor->infinities) += 1;
        if (s->channels)
            s->channels->skipped[channel]++;
    }
}

/* Each channel's values are contiguous. Small planes are counted several at a time. */
static void scan_planes(scan *s, const float *values, const layout *shape)
{
    const float *uncounted = values;
    for (size_t channel = 0; channel < shape->groups; channel++) {
        for (size_t left = shape->rows; left > 0;) {
            size_t count = CAL_MIN(left, PIECE_VALUES);
            cal_moments moments = s->collector->kernels->run(values, count);
            if (isfinite(moments.sum))
                take_moments(s, channel, moments);
            else
                take_one_by_one(s, channel, values, count, 1);
            values += count;
            left -= count;
            if (values - uncounted >= PIECE_VALUES / 8) {
                count_values(s, uncounted, (size_t)(values - uncounted));
                uncounted = values;
            }
        }
    }
    count_values(s, uncounted, (size_t)(values - uncounted));
}

static void count_rows(scan *s, const float *values, size_t rows, size_t width, size_t stride)
{
    if (width == stride) {
        count_values(s, values, rows * width);
        return;
    }
    size_t held = 0;
    for (size_t row = 0; row < rows; row++, held += width) {
        if (held + width > PIECE_VALUES) {
            count_values(s, s->collector->unpadded, held);
            held = 0;
        }
        memcpy(s->collector->unpadded + held, values + row * stride, width * sizeof *values);
    }
    count_values(s, s->collector->unpadded, held);
}

/* Each row holds one value of each of `width` channels, from `first` on. */
static void scan_rows(scan *s, const float *values, size_t rows, size_t first, size_t width,
                      size_t stride)
{
    cal_collector *c = s->collector;
    for (size_t i = 0; i < width; i++) {
        c->min[i] = INFINITY;
        c->max[i] = -INFINITY;
        c->sum[i] = 0;
    }
    c->kernels->columns(values, rows, width, stride, (cal_moment_arrays){c->min, c->max, c->sum});
    for (size_t i = 0; i < width; i++) {
        if (isfinite(c->sum[i]))
            take_moments(s, first + i, (cal_moments){c->min[i], c->max[i], c->sum[i]});
        else
            take_one_by_one(s, first + i, values + i, rows, stride);
    }
    count_rows(s, values, rows, width, stride);
}

static void scan_blocks(scan *s, const float *values, const layout *shape)
{
    size_t piece = CAL_MIN(PIECE_ROWS, CAL_MAX(8 * (size_t)PIECE_VALUES / shape->block, 1));
    for (size_t first = 0; first < shape->channels; first += shape->block) {
        size_t width = CAL_MIN(shape->block, shape->channels - first);
        for (size_t row = 0; row < shape->rows; row += piece)
            scan_rows(s, values + row * shape->block, CAL_MIN(piece, shape->rows - row), first,
                      width, shape->block);
        values += shape->rows * shape->block;
    }
}

static void finish_sample(scan *s)
{
    if (cal_range_is_empty(s->sample))
        return;
    cal_mean *extremes = s->tensor->extremes;
    cal_mean_add(&extremes[CAL_SAMPLE_LOW], s->sample.low);
    cal_mean_add(&extremes[CAL_SAMPLE_HIGH], s->sample.high);
    cal_mean_add(&extremes[CAL_SAMPLE_MAGNITUDE], CAL_MAX(-s->sample.low, s->sample.high));
    s->batch = cal_range_union(s->batch, s->sample);
    s->sample = CAL_EMPTY_RANGE;
}

static size_t channel_count(const cal_activation *activation)
{
    const cal_shape *shape = &activation->shape;
    if (activation->channel_axis == 1 && shape->rank >= 2)
        return (size_t)shape->dims[1];
    if (activation->channel_axis == -1 && shape->rank >= 1)
        return (size_t)shape->dims[shape->rank - 1];
    return 0;
}

/* `channels` is 0 when none are kept. */
static layout lay_out(const cal_activation *activation, cal_batch_rows rows, size_t channels)
{
    const cal_shape *shape = &activation->shape;
    size_t first = shape->rank ? (size_t)shape->dims[0] : 1;
    bool by_sample = first == rows.samples + rows.repeats && !(channels && shape->rank == 1);
    size_t samples = by_sample ? rows.samples : 1, outer = by_sample ? 1 : first;
    size_t values = cal_shape_count(shape) / first * outer;
    if (activation->block) {
        size_t block = activation->block, real = (size_t)shape->dims[1];
        return (layout){samples, outer, (real + block - 1) / block, values / outer / real,
                        block,   real};
    }
    if (!channels)
        return (layout){samples, 1, 1, values, 1, 1};
    if (activation->channel_axis == -1 || values == outer * channels)
        return (layout){samples, 1, 1, values / channels, channels, channels};
    return (layout){samples, outer, channels, values / outer / channels, 1, channels};
}

cal_range cal_collect(cal_collector *collector, cal_tensor_stats *into,
                      const cal_activation *activation, cal_batch_rows rows)
{
    size_t total = cal_shape_count(&activation->shape), channels = channel_count(activation);
    if (!total)
        return CAL_EMPTY_RANGE;
    if (channels && !cal_channels_expect(&into->channels, channels, activation->channel_axis))
        channels = 0;
    scan s = {.collector = collector,
              .tensor = into,
              .channels = channels ? &into->channels : NULL,
              .direct = total < FEW_VALUES,
              .sample = CAL_EMPTY_RANGE,
              .batch = CAL_EMPTY_RANGE};
    layout shape = lay_out(activation, rows, channels);
    const float *values = activation->values;
    for (size_t sample = 0; sample < shape.samples; sample++) {
        for (size_t outer = 0; outer < shape.outer; outer++) {
            (shape.block == 1 ? scan_planes : scan_blocks)(&s, values, &shape);
            values += shape.groups * shape.rows * shape.block;
        }
        finish_sample(&s);
    }
    drain_table(&s);
    if (channels)
        into->channels.values += shape.samples * shape.outer * shape.rows;
    into->range = cal_range_union(into->range, s.batch);
    return s.batch;
}
