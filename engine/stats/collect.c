/* One sweep takes a tensor's moments and counts its keys in a table of 32-bit counts that all
 * tensors share, so that it stays in cache. The table is then drained into the tensor's histogram.
 * The sum of a piece of a channel is rounded, but the same way whenever it is seen; from there on
 * sums are exact. */
#include "engine/stats/collect.h"

enum {
    PIECE_VALUES = 1 << 15,
    PIECE_ROWS = 2048,
    DRAIN_AT = 1 << 30,
    CACHE_LINE_BYTES = 64,
};

struct cal_collector {
    const cal_kernels *kernels;
    cal_counter counter;
    float min[CAL_MAX_CHANNELS], max[CAL_MAX_CHANNELS], sum[CAL_MAX_CHANNELS];
};

/* A sample is [outer][groups][rows][block], and channel = group * block + place in the block. */
typedef struct {
    size_t samples, outer, groups, rows, block, channels;
} layout;

typedef struct {
    cal_collector *collector;
    cal_tensor_stats *tensor;
    cal_channels channels;     /* a view of the tensor's; zero when they are not kept */
    uint64_t specials, binned; /* NaN and infinities; values that went into the histogram */
    cal_range sample, batch;
    const cal_clamping *clamping; /* NULL unless it is done piece by piece */
    float *start;                 /* of the values that it changes */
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

__attribute__((always_inline)) static inline void prefetch(const void *start, size_t size_bytes)
{
    for (size_t offset = 0; offset < size_bytes; offset += CACHE_LINE_BYTES)
        __builtin_prefetch((const char *)start + offset);
}

static void drain_page(scan *s, size_t page)
{
    cal_counter *counter = &s->collector->counter;
    uint32_t *from = counter->table + page * CAL_PAGE_BINS;
    cal_histogram *histogram = &s->tensor->histogram;
    if (!histogram->pages[page] && page_is_empty(from))
        return;
    if (counter->counted > CAL_PAGE_BINS / 4 && page > 0 && histogram->pages[page - 1])
        prefetch(histogram->pages[page - 1], CAL_PAGE_BINS * sizeof(uint64_t));
    uint32_t moved = s->collector->kernels->drain(from, cal_histogram_page(histogram, page));
    counter->counted -= moved;
    s->binned += moved;
}

/* Walks down from the largest exponent until every count is accounted for. */
static void drain_table(scan *s)
{
    cal_counter *counter = &s->collector->counter;
    cal_counter_flush(counter);
    for (size_t sign = 0; s->specials && sign < 2; sign++) {
        uint64_t discarded[CAL_PAGE_BINS] = {0};
        size_t page = sign * CAL_NEGATIVE_PAGES + CAL_SPECIAL_EXPONENT;
        counter->counted -=
            s->collector->kernels->drain(counter->table + page * CAL_PAGE_BINS, discarded);
    }
    cal_range seen = cal_range_union(s->batch, s->sample);
    int positive = seen.high > 0 ? (int)(cal_key_of(seen.high) / CAL_PAGE_BINS) : -1;
    int negative = seen.low < 0 ? (int)(cal_key_of(-seen.low) / CAL_PAGE_BINS) : -1;
    for (int exponent = CAL_MAX(positive, negative); counter->counted && exponent >= 0;
         exponent--) {
        if (exponent <= positive)
            drain_page(s, (size_t)exponent);
        if (exponent <= negative)
            drain_page(s, CAL_NEGATIVE_PAGES + (size_t)exponent);
    }
}

/* A small tensor's keys never left the queue, and are too few to be worth a drain. */
static void finish_counting(scan *s)
{
    cal_counter *counter = &s->collector->counter;
    if (counter->counted || s->specials) {
        drain_table(s);
        return;
    }
    for (size_t i = counter->head; i < counter->tail; i++) {
        uint32_t key = counter->keys[i];
        cal_histogram_page(&s->tensor->histogram, key / CAL_PAGE_BINS)[key % CAL_PAGE_BINS]++;
    }
    s->binned += counter->tail - counter->head;
    counter->head = counter->tail = 0;
}

/* Called between pieces, when every counted value is within the known extremes. */
static inline void prevent_overflow(scan *s)
{
    if (s->collector->counter.counted >= DRAIN_AT)
        drain_table(s);
}

static inline void add_moments(cal_range *seen, const cal_channels *channels, size_t channel,
                               cal_moments moments)
{
    seen->low = CAL_MIN(seen->low, moments.min);
    seen->high = CAL_MAX(seen->high, moments.max);
    if (channels->count) {
        channels->min[channel] = CAL_MIN(channels->min[channel], moments.min) + 0.0F;
        channels->max[channel] = CAL_MAX(channels->max[channel], moments.max) + 0.0F;
        cal_sum_add(&channels->sums[channel], moments.sum);
    }
}

static void take_moments(scan *s, size_t channel, cal_moments moments)
{
    add_moments(&s->sample, &s->channels, channel, moments);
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
        s->specials++;
        *(isnan(value) ? &s->tensor->nans : &s->tensor->infinities) += 1;
        if (s->channels.count)
            s->channels.skipped[channel]++;
    }
}

/* Each channel's values are contiguous. */
static void scan_planes(scan *s, const float *values, const layout *shape)
{
    cal_collector *c = s->collector;
    for (size_t channel = 0; channel < shape->groups; channel++) {
        for (size_t left = shape->rows; left > 0;) {
            size_t count = CAL_MIN(left, PIECE_VALUES);
            cal_moments moments = c->kernels->run(values, count, &c->counter);
            if (isfinite(moments.sum))
                take_moments(s, channel, moments);
            else
                take_one_by_one(s, channel, values, count, 1);
            prevent_overflow(s);
            values += count;
            left -= count;
        }
    }
}

static cal_clamping clamping_at(const scan *s, const float *values)
{
    return cal_clamping_from(*s->clamping, (size_t)(values - s->start));
}

static void fold_rows(scan *s, const float *values, size_t rows, size_t width, size_t stride)
{
    cal_collector *c = s->collector;
    cal_moment_arrays into = {c->min, c->max, c->sum};
    for (size_t i = 0; i < width; i += CAL_SUM_LANES) {
        for (size_t lane = 0; lane < CAL_SUM_LANES; lane++) {
            c->min[i + lane] = INFINITY;
            c->max[i + lane] = -INFINITY;
            c->sum[i + lane] = 0;
        }
    }
    if (s->clamping && width == stride) {
        c->kernels->clamp_columns((float *)values, rows, width, clamping_at(s, values), into,
                                  &c->counter);
        return;
    }
    if (s->clamping)
        c->kernels->clamp((float *)values, rows * stride, clamping_at(s, values));
    c->kernels->columns(values, rows, width, stride, into, &c->counter);
}

/* Each row holds one value of each of `width` channels, from `first` on. */
static void scan_rows(scan *s, const float *values, size_t rows, size_t first, size_t width,
                      size_t stride)
{
    const cal_collector *c = s->collector;
    cal_channels kept = s->channels;
    if (kept.count) {
        __builtin_prefetch(kept.min + first);
        __builtin_prefetch(kept.max + first);
        prefetch(kept.sums + first, CAL_MIN(width, CAL_SUM_LANES) * sizeof(cal_sum));
    }
    fold_rows(s, values, rows, width, stride);
    cal_range seen = CAL_EMPTY_RANGE;
    for (size_t i = 0; i < width; i++) {
        if (isfinite(c->sum[i]))
            add_moments(&seen, &kept, first + i, (cal_moments){c->min[i], c->max[i], c->sum[i]});
        else
            take_one_by_one(s, first + i, values + i, rows, stride);
    }
    s->sample = cal_range_union(s->sample, seen);
    prevent_overflow(s);
}

static void scan_blocks(scan *s, const float *values, const layout *shape)
{
    for (size_t first = 0; first < shape->channels; first += shape->block) {
        size_t width = CAL_MIN(shape->block, shape->channels - first);
        for (size_t row = 0; row < shape->rows; row += PIECE_ROWS)
            scan_rows(s, values + row * shape->block, CAL_MIN(PIECE_ROWS, shape->rows - row), first,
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
        return (layout){
            samples, outer, (real + block - 1) / block, (size_t)(shape->dims[2] * shape->dims[3]),
            block,   real};
    }
    if (!channels)
        return (layout){samples, 1, 1, values, 1, 1};
    if (activation->channel_axis == -1 || values == outer * channels)
        return (layout){samples, 1, 1, values / channels, channels, channels};
    return (layout){samples, outer, channels, values / outer / channels, 1, channels};
}

/* Leaves to the scan what it can clamp as it goes, and clamps the rest. */
static void start_clamping(scan *s, const cal_activation *activation, const layout *shape)
{
    size_t total = cal_shape_count(&activation->shape), scanned = 0;
    if (activation->block) {
        size_t image = shape->groups * shape->rows * shape->block;
        total = (size_t)activation->shape.dims[0] * image;
        scanned = shape->samples * shape->outer * image;
        s->clamping = activation->clamping;
    }
    s->start = (float *)activation->values;
    s->collector->kernels->clamp(s->start + scanned, total - scanned,
                                 cal_clamping_from(*activation->clamping, scanned));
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
              .channels = channels ? into->channels : (cal_channels){0},
              .sample = CAL_EMPTY_RANGE,
              .batch = CAL_EMPTY_RANGE};
    layout shape = lay_out(activation, rows, channels);
    const float *values = activation->values;
    if (activation->clamping)
        start_clamping(&s, activation, &shape);
    for (size_t sample = 0; sample < shape.samples; sample++) {
        for (size_t outer = 0; outer < shape.outer; outer++) {
            (shape.block == 1 ? scan_planes : scan_blocks)(&s, values, &shape);
            values += shape.groups * shape.rows * shape.block;
        }
        finish_sample(&s);
    }
    finish_counting(&s);
    uint64_t each_channel = shape.samples * shape.outer * shape.rows;
    uint64_t finite = each_channel * shape.channels - s.specials;
    into->finite += finite;
    into->zeros += finite - s.binned;
    if (channels)
        into->channels.values += each_channel;
    into->range = cal_range_union(into->range, s.batch);
    return s.batch;
}
