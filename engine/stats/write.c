#include "engine/base/file.h"
#include "engine/stats/format.h"

enum { VARINT_BYTES = 10 };

typedef struct {
    uint8_t *bytes;
    size_t size_bytes, capacity;
} writer;

static uint8_t *reserve(writer *w, size_t size_bytes)
{
    if (w->capacity - w->size_bytes < size_bytes) {
        w->capacity = 2 * w->capacity + size_bytes;
        w->bytes = cal_resize(w->bytes, w->capacity, 1);
    }
    return w->bytes + w->size_bytes;
}

static void put_bytes(writer *w, const void *bytes, size_t size_bytes)
{
    if (size_bytes)
        memcpy(reserve(w, size_bytes), bytes, size_bytes);
    w->size_bytes += size_bytes;
}

static inline uint8_t *encode_varint(uint8_t *at, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        *at++ = (uint8_t)(value | 0x80);
    *at++ = (uint8_t)value;
    return at;
}

static void put_count(writer *w, uint64_t value)
{
    uint8_t *end = encode_varint(reserve(w, VARINT_BYTES), value);
    w->size_bytes = (size_t)(end - w->bytes);
}

static void put_text(writer *w, const char *text)
{
    put_count(w, strlen(text));
    put_bytes(w, text, strlen(text));
}

static void put_sum(writer *w, const cal_sum *sum)
{
    unsigned present = 0;
    for (unsigned i = 0; i < CAL_SUM_LIMBS; i++)
        present |= (unsigned)(sum->limbs[i] != 0) << i;
    put_count(w, present);
    for (unsigned i = 0; i < CAL_SUM_LIMBS; i++)
        if (sum->limbs[i])
            put_bytes(w, &sum->limbs[i], sizeof(cal_u128));
}

static void put_mean(writer *w, const cal_mean *mean)
{
    put_count(w, mean->count);
    put_sum(w, &mean->sum);
}

static void put_input(writer *w, const cal_input_stats *input)
{
    put_text(w, input->name);
    put_count(w, input->dtype);
    put_count(w, (uint64_t)input->shape.rank + 1);
    for (int i = 0; i < input->shape.rank; i++)
        put_count(w, (uint64_t)input->shape.dims[i] + 1);
    put_bytes(w, &input->range, sizeof input->range);
    put_mean(w, &input->extent);
    put_count(w, input->nans);
    put_count(w, input->infinities);
}

static void put_channels(writer *w, const cal_channels *channels)
{
    if (!channels->count) {
        put_count(w, channels->varied ? CHANNELS_VARIED : NO_CHANNELS);
        return;
    }
    put_count(w, channels->axis == 1 ? CHANNELS_SECOND : CHANNELS_LAST);
    put_count(w, channels->count);
    put_count(w, channels->values);
    put_bytes(w, channels->min, channels->count * sizeof(float));
    put_bytes(w, channels->max, channels->count * sizeof(float));
    for (size_t i = 0; i < channels->count; i++) {
        put_count(w, channels->skipped[i]);
        put_sum(w, &channels->sums[i]);
    }
}

/* A page is packed at the width of its largest count, which takes no branch for each bin. */
static void put_page(writer *w, const uint64_t *counts)
{
    uint64_t any = 1;
    for (size_t i = 0; i < CAL_PAGE_BINS; i++)
        any |= counts[i];
    size_t width = (size_t)(71 - __builtin_clzll(any)) / 8;
    put_count(w, width);
    uint8_t *at = reserve(w, CAL_PAGE_BINS * width + sizeof *counts);
    for (size_t i = 0; i < CAL_PAGE_BINS; i++)
        memcpy(at + i * width, &counts[i], sizeof *counts);
    w->size_bytes += CAL_PAGE_BINS * width;
}

static void put_histogram(writer *w, const cal_histogram *histogram)
{
    size_t used = 0;
    for (size_t page = 0; page < CAL_PAGE_COUNT; page++)
        used += histogram->pages[page] != NULL;
    put_count(w, used);
    for (size_t page = 0; page < CAL_PAGE_COUNT; page++) {
        if (histogram->pages[page]) {
            put_count(w, page);
            put_page(w, histogram->pages[page]);
        }
    }
}

static void put_tensor(writer *w, const cal_tensor_stats *tensor)
{
    put_text(w, tensor->name);
    put_count(w, tensor->finite);
    put_count(w, tensor->zeros);
    put_count(w, tensor->nans);
    put_count(w, tensor->infinities);
    put_bytes(w, &tensor->range, sizeof tensor->range);
    for (int i = 0; i < CAL_SAMPLE_MEANS; i++)
        put_mean(w, &tensor->extremes[i]);
    put_count(w, tensor->log_count);
    put_bytes(w, tensor->log, tensor->log_count * sizeof *tensor->log);
    put_channels(w, &tensor->channels);
    put_histogram(w, &tensor->histogram);
}

uint8_t *cal_stats_encode(const cal_stats *stats, size_t *size_bytes)
{
    writer w = {0};
    put_bytes(&w, STATS_MAGIC, STATS_MAGIC_BYTES);
    put_count(&w, STATS_VERSION);
    put_text(&w, stats->fingerprint.hex);
    put_count(&w, stats->samples);
    put_count(&w, stats->batches);
    put_count(&w, stats->nan_samples);
    put_bytes(&w, &stats->digest, sizeof stats->digest);
    put_count(&w, stats->shard_count);
    put_bytes(&w, stats->shards, stats->shard_count * sizeof *stats->shards);
    put_count(&w, stats->input_count);
    CAL_EACH (input, stats->inputs, stats->input_count)
        put_input(&w, input);
    put_count(&w, stats->tensor_count);
    for (size_t i = 0; i < stats->tensor_count; i++)
        put_tensor(&w, stats->tensors[i]);
    uint64_t checksum = XXH3_64bits(w.bytes, w.size_bytes);
    put_bytes(&w, &checksum, sizeof checksum);
    *size_bytes = w.size_bytes;
    return w.bytes;
}

cal_status cal_stats_save(const cal_stats *stats, const char *path, cal_error *err)
{
    CAL_TRY(cal_stats_check_size(stats, err));
    size_t size_bytes;
    CAL_AUTO uint8_t *bytes = cal_stats_encode(stats, &size_bytes);
    return cal_file_write(path, bytes, size_bytes, err);
}
