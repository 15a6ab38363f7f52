#include "engine/base/random.h"
#include "tests/unit/statistics_fixtures.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

enum { SEED = 2016, TRIALS = 40, BATCHES = 7 };

static float awkward_value(uint64_t *seed, bool specials)
{
    static const float rare[] = {NAN, INFINITY, -INFINITY, -3e38F, -3e38F, 1e-44F, -0.0F, 1e20F};
    uint64_t choice = cal_random_next(seed);
    if (specials && choice % 50 == 0)
        return rare[choice / 50 % CAL_COUNT(rare)];
    return choice % 3 ? (float)(draw_normal(seed) * 3) : 0;
}

/* The caller frees the values. */
static cal_activation random_activation(uint64_t *seed, int channel_axis, int64_t channels)
{
    cal_activation activation = {.shape.rank = 4, .channel_axis = channel_axis};
    for (int i = 0; i < 4; i++)
        activation.shape.dims[i] = 1 + (int64_t)(cal_random_next(seed) % (i ? 14 : 3));
    activation.shape.dims[channel_axis == -1 ? 3 : 1] = channels;
    size_t count = cal_shape_count(&activation.shape);
    float *values = cal_alloc(count, sizeof *values);
    bool specials = cal_random_next(seed) % 3 == 0;
    for (size_t i = 0; i < count; i++)
        values[i] = awkward_value(seed, specials);
    activation.values = values;
    return activation;
}

static void assert_channel(const cal_tensor_stats *tensor, const cal_activation *activation,
                           size_t channel)
{
    const int64_t *dims = activation->shape.dims;
    size_t inner = activation->channel_axis == 1 ? (size_t)(dims[2] * dims[3]) : 1;
    cal_range range = CAL_EMPTY_RANGE;
    double sum = 0, magnitude = 0, count = 0;
    for (size_t i = 0; i < cal_shape_count(&activation->shape); i++) {
        float value = activation->values[i];
        if (i / inner % tensor->channels.count == channel && isfinite(value)) {
            range = cal_range_union(range, (cal_range){value, value});
            sum += value;
            magnitude += fabsf(value);
            count++;
        }
    }
    assert_true(tensor->channels.min[channel] == range.low);
    assert_true(tensor->channels.max[channel] == range.high);
    assert_true(fabs(cal_tensor_stats_channel_mean(tensor, channel) * count - sum) <=
                1e-6 * magnitude);
}

static void assert_counts(const cal_tensor_stats *tensor, const float *values, size_t count)
{
    CAL_OWNED(cal_tensor_stats) plain = cal_tensor_stats_create("");
    for (size_t i = 0; i < count; i++) {
        uint32_t key = cal_key_of(values[i]);
        plain->nans += isnan(values[i]) != 0;
        plain->infinities += isinf(values[i]) != 0;
        plain->zeros += values[i] == 0;
        if (isfinite(values[i]))
            plain->range = cal_range_union(plain->range, (cal_range){values[i], values[i]});
        if (isfinite(values[i]) && values[i] != 0)
            cal_histogram_page(&plain->histogram, key / CAL_PAGE_BINS)[key % CAL_PAGE_BINS]++;
    }
    assert_int_equal(tensor->finite, count - plain->nans - plain->infinities);
    assert_int_equal(tensor->zeros, plain->zeros);
    assert_int_equal(tensor->nans, plain->nans);
    assert_int_equal(tensor->infinities, plain->infinities);
    assert_memory_equal(&tensor->range, &plain->range, sizeof plain->range);
    for (size_t page = 0; page < CAL_PAGE_COUNT; page++) {
        const uint64_t *counts = tensor->histogram.pages[page];
        assert_int_equal(!counts, !plain->histogram.pages[page]);
        if (counts)
            assert_memory_equal(counts, plain->histogram.pages[page],
                                CAL_PAGE_BINS * sizeof *counts);
    }
}

static void collecting_agrees_with_plain_loops(void **state)
{
    (void)state;
    uint64_t seed = SEED;
    /* One collector for all, so that anything left in its table would show. */
    CAL_OWNED(cal_collector) collector = cal_collector_create();
    for (int trial = 0; trial < 3 * TRIALS; trial++) {
        cal_activation activation = random_activation(&seed, trial % 3 - 1, 1 + trial % 37);
        CAL_AUTO float *values = (float *)activation.values;
        CAL_OWNED(cal_tensor_stats) tensor = cal_tensor_stats_create("x");
        cal_collect(collector, tensor, &activation, (cal_batch_rows){.samples = 2});
        assert_counts(tensor, values, cal_shape_count(&activation.shape));
        assert_int_equal(tensor->channels.count, activation.channel_axis ? 1 + trial % 37 : 0);
        for (size_t channel = 0; channel < tensor->channels.count; channel++)
            assert_channel(tensor, &activation, channel);
    }
}

static void a_blocked_layout_counts_no_padding(void **state)
{
    (void)state;
    uint64_t seed = SEED;
    for (int trial = 0; trial < TRIALS; trial++) {
        size_t channels = 1 + (size_t)trial, block = trial % 2 ? 8 : 16;
        cal_activation plain = random_activation(&seed, 1, (int64_t)channels), blocked = plain;
        CAL_AUTO float *values = (float *)plain.values;
        size_t count = cal_shape_count(&plain.shape), groups = (channels + block - 1) / block;
        size_t plane = (size_t)(plain.shape.dims[2] * plain.shape.dims[3]);
        size_t padded_count = count / channels * groups * block;
        CAL_AUTO float *padded = cal_alloc(padded_count, sizeof *padded);
        for (size_t i = 0; i < padded_count; i++) {
            size_t sample = i / block / plane / groups;
            size_t channel = i / block / plane % groups * block + i % block;
            size_t from = (sample * channels + channel) * plane + i / block % plane;
            padded[i] = channel < channels ? values[from] : 1e30F;
        }
        blocked.values = padded;
        blocked.block = block;
        CAL_OWNED(cal_stats) stats = cal_stats_create();
        observe_batch(stats, "x", &blocked);
        assert_counts(stats->tensors[0], values, count);
        for (size_t channel = 0; channel < channels; channel++)
            assert_channel(stats->tensors[0], &plain, channel);
    }
}

static void repeats_that_fill_a_batch_are_left_out(void **state)
{
    (void)state;
    CAL_OWNED(cal_collector) collector = cal_collector_create();
    CAL_OWNED(cal_tensor_stats) tensor = cal_tensor_stats_create("x");
    cal_activation activation = {.values = (float[]){1, 2, 3, 6, 3, 6}, .shape = {2, {3, 2}}};
    cal_collect(collector, tensor, &activation, (cal_batch_rows){2, 1});
    assert_int_equal(tensor->finite, 4);
    assert_true(cal_mean_value(&tensor->extremes[CAL_SAMPLE_HIGH]) == 4);
}

static cal_stats *through_a_file(const cal_stats *stats)
{
    size_t size_bytes;
    CAL_AUTO uint8_t *bytes = cal_stats_encode(stats, &size_bytes);
    cal_stats *copy = NULL;
    cal_error err;
    if (cal_stats_decode(bytes, size_bytes, &copy, &err) != CAL_OK)
        fail_msg("%s", err.detail);
    return copy;
}

static cal_stats *in_random_parts(const cal_activation *batches, const size_t *order,
                                  uint64_t *seed)
{
    cal_stats *total = cal_stats_create();
    cal_error err;
    for (size_t i = 0; i < BATCHES;) {
        CAL_OWNED(cal_stats) part = cal_stats_create();
        do
            observe_batch(part, "x", &batches[order ? order[i] : i]);
        while (++i < BATCHES && cal_random_next(seed) % 2);
        CAL_OWNED(cal_stats) loaded = through_a_file(part);
        assert_int_equal(cal_stats_merge(total, loaded, &err), CAL_OK);
    }
    return total;
}

static void splitting_changes_nothing_and_order_only_the_log(void **state)
{
    (void)state;
    uint64_t seed = SEED;
    for (int trial = 0; trial < TRIALS; trial++) {
        cal_activation batches[BATCHES];
        CAL_OWNED(cal_stats) whole = cal_stats_create();
        for (size_t i = 0; i < BATCHES; i++) {
            batches[i] = random_activation(&seed, trial % 3 - 1, trial % 5 || i != 3 ? 19 : 20);
            observe_batch(whole, "x", &batches[i]);
        }
        CAL_OWNED(cal_stats) split = in_random_parts(batches, NULL, &seed);
        assert_true(stats_are_identical(whole, split));
        CAL_AUTO size_t *order = cal_random_order(seed, BATCHES);
        CAL_OWNED(cal_stats) shuffled = in_random_parts(batches, order, &seed);
        whole->tensors[0]->log_count = shuffled->tensors[0]->log_count = 0;
        assert_true(stats_are_identical(whole, shuffled));
        for (size_t i = 0; i < BATCHES; i++)
            free((float *)batches[i].values);
    }
}

static void sums_lose_nothing(void **state)
{
    (void)state;
    const float terms[] = {3e38F, 1e-45F, 1, 3e38F, -3e38F, -1, -3e38F};
    cal_sum sum = {0};
    for (size_t i = 0; i < CAL_COUNT(terms); i++)
        cal_sum_add(&sum, terms[i]);
    assert_true(cal_sum_value(&sum) == 0x1p-149);
}

static void the_log_keeps_the_last_batches(void **state)
{
    (void)state;
    CAL_OWNED(cal_tensor_stats) tensor = cal_tensor_stats_create("x");
    for (int batch = 0; batch < CAL_LOG_BATCHES + 10; batch++)
        cal_tensor_stats_log(tensor, &(cal_range){0, (float)batch}, 1);
    assert_int_equal(tensor->log_count, CAL_LOG_BATCHES);
    assert_true(tensor->log[0].high == 10);
    assert_true(tensor->log[CAL_LOG_BATCHES - 1].high == CAL_LOG_BATCHES + 9);
}

static void damaged_and_newer_files_are_refused(void **state)
{
    (void)state;
    CAL_OWNED(cal_stats) stats = stats_of_values((float[]){1, -2, 0}, 3);
    size_t size_bytes;
    CAL_AUTO uint8_t *bytes = cal_stats_encode(stats, &size_bytes);
    cal_stats *loaded = NULL;
    cal_error err;
    for (size_t i = 0; i < size_bytes; i++) {
        assert_int_equal(cal_stats_decode(bytes, i, &loaded, &err), CAL_INVALID);
        bytes[i] ^= 0x10;
        assert_int_equal(cal_stats_decode(bytes, size_bytes, &loaded, &err), CAL_INVALID);
        bytes[i] ^= 0x10;
    }
    bytes[8]++;
    assert_int_equal(cal_stats_decode(bytes, size_bytes, &loaded, &err), CAL_INVALID);
    assert_string_equal(err.code, "unsupported_statistics_version");

    stats->tensors[0]->range.high = 100;
    CAL_AUTO uint8_t *inconsistent = cal_stats_encode(stats, &size_bytes);
    assert_int_equal(cal_stats_decode(inconsistent, size_bytes, &loaded, &err), CAL_INVALID);
    assert_non_null(strstr(err.detail, "does not match its range"));
}

int main(void)
{
    print_message("seed %d\n", SEED);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(collecting_agrees_with_plain_loops),
        cmocka_unit_test(a_blocked_layout_counts_no_padding),
        cmocka_unit_test(repeats_that_fill_a_batch_are_left_out),
        cmocka_unit_test(splitting_changes_nothing_and_order_only_the_log),
        cmocka_unit_test(sums_lose_nothing),
        cmocka_unit_test(the_log_keeps_the_last_batches),
        cmocka_unit_test(damaged_and_newer_files_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
