/* The layout of statistics, for the code that collects, stores and searches them. Everything here
 * is a count, an extreme or an exact sum, except the log. */
#pragma once

#include "engine/base/digest.h"
#include "engine/base/grid.h"
#include "engine/base/map.h"
#include "engine/base/tensor.h"
#include "engine/stats/histogram.h"
#include "engine/stats/stats.h"

#include <math.h>

enum {
    CAL_LOG_BATCHES = 4096,
    CAL_MAX_CHANNELS = 1 << 16,
    CAL_MAX_INPUTS = 1 << 14,
    CAL_MAX_TENSORS = 1 << 17,
};

/* No count exceeds this, so two can be added and the sum checked. */
#define CAL_MAX_COUNT (1ULL << 60)

#define CAL_EMPTY_RANGE ((cal_range){INFINITY, -INFINITY})

static inline bool cal_range_is_empty(cal_range range)
{
    return range.low > range.high;
}

/* Adding zero turns -0 into +0, which would otherwise depend on which came first. */
static inline cal_range cal_range_union(cal_range a, cal_range b)
{
    return (cal_range){CAL_MIN(a.low, b.low) + 0.0F, CAL_MAX(a.high, b.high) + 0.0F};
}

typedef struct {
    cal_sum sum;
    uint64_t count;
} cal_mean;

static inline void cal_mean_add(cal_mean *mean, float value)
{
    cal_sum_add(&mean->sum, value);
    mean->count++;
}

static inline double cal_mean_value(const cal_mean *mean)
{
    return mean->count ? cal_sum_value(&mean->sum) / (double)mean->count : 0;
}

typedef struct {
    size_t count;
    int axis;
    bool varied;       /* their number or axis changed, so they are no longer kept */
    uint64_t values;   /* that each channel saw, finite or not */
    float *min, *max;  /* +inf and -inf for a channel with no finite value */
    uint64_t *skipped; /* NaN and infinities */
    cal_sum *sums;
} cal_channels;

typedef enum {
    CAL_SAMPLE_LOW,
    CAL_SAMPLE_HIGH,
    CAL_SAMPLE_MAGNITUDE,
    CAL_SAMPLE_MEANS
} cal_extreme;

struct cal_tensor_stats {
    char *name;
    uint64_t finite, zeros, nans, infinities;
    cal_range range;
    cal_mean extremes[CAL_SAMPLE_MEANS]; /* over samples */
    cal_channels channels;
    cal_range *log; /* of the last batches that gave it a finite value, oldest first */
    size_t log_count;
    cal_histogram histogram;
};

/* What was fed to one of the model's inputs. */
typedef struct {
    char *name;
    cal_dtype dtype;
    cal_shape shape; /* of a batch; -1 where it varied */
    cal_range range;
    cal_mean extent; /* each sample's largest magnitude */
    uint64_t nans, infinities;
} cal_input_stats;

struct cal_stats {
    cal_digest fingerprint; /* of the prepared model; "" without one */
    uint64_t samples, batches;
    uint64_t nan_samples; /* with NaN in an input or an output */
    cal_u128 digest;      /* the sum of the samples' hashes */
    cal_u128 *shards;     /* the digests of the fits that were merged into this */
    size_t shard_count;
    cal_input_stats *inputs;
    size_t input_count;
    cal_tensor_stats **tensors;
    size_t tensor_count;
    cal_map by_name;
};

/* These find the entry, or add an empty one. An input's address is valid until the next is added.
 */
cal_tensor_stats *cal_stats_entry(cal_stats *stats, const char *name);
cal_input_stats *cal_stats_input_entry(cal_stats *stats, const char *name);

const cal_input_stats *cal_stats_find_input(const cal_stats *stats, const char *name); /* or NULL */
void cal_input_stats_merge(cal_input_stats *into, const cal_input_stats *other);

/* Fails if they have more tensors or inputs than a file may hold. */
cal_status cal_stats_check_size(const cal_stats *stats, cal_error *err);

/* Fails with statistics_mismatch unless they are empty or have this fingerprint. */
cal_status cal_stats_check_origin(const cal_stats *stats, const char *fingerprint, cal_error *err);

cal_tensor_stats *cal_tensor_stats_create(const char *name);
void cal_tensor_stats_merge(cal_tensor_stats *into, const cal_tensor_stats *later);
void cal_tensor_stats_log(cal_tensor_stats *tensor, const cal_range *batches, size_t count);

/* Readies the channels for values of this layout. False when they are not kept. */
bool cal_channels_expect(cal_channels *channels, size_t count, int axis);

/* The file's bytes, which the caller frees, and the way back. Decoding trusts nothing. */
uint8_t *cal_stats_encode(const cal_stats *stats, size_t *size_bytes);
cal_status cal_stats_decode(const uint8_t *bytes, size_t size_bytes, cal_stats **out,
                            cal_error *err);
