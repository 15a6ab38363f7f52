/* The range methods against the raw values, on every kind of grid. */
#include "engine/ranges/methods.h"
#include "tests/unit/statistics_fixtures.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

enum { SEED = 2016, COUNT = 30000 };

typedef enum { NORMAL, RECTIFIED, HEAVY_TAILED, SPIKED, NEGATIVE, MASKED, TINY, SHAPES } shape;

static const char *const types[] = {"uint8",  "int8",          "int4",
                                    "uint16", "float8_e4m3fn", "float8_e5m2"};

static float draw_value(shape kind, uint64_t *seed)
{
    double x = draw_normal(seed), chance = draw_unit(seed);
    const double values[SHAPES] = {
        [NORMAL] = x + 0.5,
        [RECTIFIED] = fmax(x - 0.5, 0),
        [HEAVY_TAILED] = x * exp(draw_normal(seed) / 2),
        [SPIKED] = chance < 0.6 ? 0.3 : fmax(x, 0),
        [NEGATIVE] = -2 - fabs(x),
        [MASKED] = chance < 0.1 ? -3e38 : x,
        [TINY] = x * 1e-42,
    };
    return (float)values[kind];
}

static float *draw_values(shape kind)
{
    uint64_t seed = SEED + kind;
    float *values = cal_alloc(COUNT, sizeof *values);
    for (size_t i = 0; i < COUNT; i++)
        values[i] = draw_value(kind, &seed);
    return values;
}

static cal_range_request request_for(cal_method method, const char *type, bool symmetric)
{
    return (cal_range_request){
        method, symmetric, 99.9, 0.9, {.type = cal_qtype_named(type), .symmetric = symmetric}};
}

static double raw_error(const float *values, const cal_grid *grid, cal_range range)
{
    cal_qparams params = cal_grid_fit(grid, range);
    double total = 0;
    for (size_t i = 0; i < COUNT; i++) {
        double level = cal_grid_level(grid, params, values[i]);
        double error = (level - params.zero_point) * params.scale - values[i];
        total += error * error;
    }
    return total / COUNT;
}

static void assert_sound(const cal_tensor_stats *tensor, const cal_range_request *request)
{
    cal_range range = cal_range_find(tensor, request), data = tensor->range;
    assert_true(isfinite(range.low) && isfinite(range.high) && range.low <= range.high);
    if (request->symmetric || request->method == CAL_METHOD_ABSMAX)
        assert_true(range.low == -range.high && range.high <= fmaxf(-data.low, data.high));
    else
        assert_true(range.low >= data.low && range.high <= data.high);
    assert_true(range.low < 0 || range.high > 0 || data.low == data.high);
    double error = cal_range_error(tensor, &request->grid, cal_grid_fit(&request->grid, range));
    assert_true(isfinite(error) && error >= 0);
}

static void assert_all_sound(const float *values, size_t count)
{
    CAL_OWNED(cal_stats) stats = stats_of_values(values, count);
    for (cal_method method = CAL_METHOD_MINMAX; method < CAL_METHOD_IDENTITY; method++) {
        for (size_t i = 0; i < 2 * CAL_COUNT(types); i++) {
            cal_range_request request = request_for(method, types[i / 2], i % 2);
            assert_sound(stats->tensors[0], &request);
        }
    }
}

static void every_method_is_sound_on_every_grid(void **state)
{
    (void)state;
    for (shape kind = 0; kind < SHAPES; kind++) {
        CAL_AUTO float *values = draw_values(kind);
        assert_all_sound(values, COUNT);
        assert_all_sound(values, 1);
    }
    assert_all_sound((float[]){0, 0}, 2);
    assert_all_sound((float[]){-3.4028235e38F, 3.4028235e38F}, 2);
    assert_all_sound((float[]){1, 1.0000001F}, 2);
}

static double best_raw_error(const float *values, const cal_grid *grid, cal_range data)
{
    bool two_ends = !grid->symmetric && !grid->type->is_float && data.low < 0 && data.high > 0;
    int steps = two_ends ? 8 : 48;
    double best = INFINITY;
    for (int upper = 1; upper <= steps; upper++)
        for (int lower = two_ends ? 1 : upper; lower <= (two_ends ? steps : upper); lower++)
            best = fmin(best, raw_error(values, grid,
                                        (cal_range){data.low * (float)lower / (float)steps,
                                                    data.high * (float)upper / (float)steps}));
    return best;
}

static void mse_and_its_estimate_are_near_the_raw_optimum(void **state)
{
    (void)state;
    for (shape kind = NORMAL; kind <= HEAVY_TAILED; kind++) {
        CAL_AUTO float *values = draw_values(kind);
        CAL_OWNED(cal_stats) stats = stats_of_values(values, COUNT);
        const cal_tensor_stats *tensor = stats->tensors[0];
        for (size_t i = 0; i < CAL_COUNT(types); i++) {
            cal_range_request request = request_for(CAL_METHOD_MSE, types[i], (i + kind) % 2);
            const cal_grid *grid = &request.grid;
            cal_range range = cal_range_find(tensor, &request);
            double error = raw_error(values, grid, range);
            double estimate = cal_range_error(tensor, grid, cal_grid_fit(grid, range));
            double best = best_raw_error(values, grid, tensor->range);
            if (error > 1.02 * best || fabs(estimate / error - 1) > 0.03)
                fail_msg("%s, shape %d: %g, estimated %g, best %g", types[i], kind, error, estimate,
                         best);
        }
    }
}

static int ascending(const void *a, const void *b)
{
    return (*(const float *)a > *(const float *)b) - (*(const float *)a < *(const float *)b);
}

static void assert_quantile(float found, float *values, double fraction)
{
    qsort(values, COUNT, sizeof *values, ascending);
    double position = fraction * (COUNT - 1);
    const float *at = values + (size_t)position;
    double exact = at[0] + ((double)at[1] - at[0]) * (position - floor(position));
    assert_true(fabs(found - exact) <= fabs(exact) / 256);
}

static void percentiles_are_right_to_a_bin(void **state)
{
    (void)state;
    for (shape kind = NORMAL; kind <= MASKED; kind++) {
        CAL_AUTO float *values = draw_values(kind);
        CAL_OWNED(cal_stats) stats = stats_of_values(values, COUNT);
        cal_range_request request = request_for(CAL_METHOD_PERCENTILE, "uint8", false);
        cal_range range = cal_range_find(stats->tensors[0], &request);
        assert_quantile(range.low, values, 0.001);
        assert_quantile(range.high, values, 0.999);
        request.percentile = 100;
        range = cal_range_find(stats->tensors[0], &request);
        assert_memory_equal(&range, &stats->tensors[0]->range, sizeof range);
        for (size_t i = 0; i < COUNT; i++)
            values[i] = fabsf(values[i]);
        request.symmetric = true;
        request.percentile = 80;
        assert_quantile(cal_range_find(stats->tensors[0], &request).high, values, 0.8);
    }
}

static void entropy_ignores_zeros_spikes_and_a_far_outlier(void **state)
{
    (void)state;
    const shape kinds[] = {NORMAL, RECTIFIED, SPIKED};
    for (size_t i = 0; i < 2 * CAL_COUNT(kinds); i++) {
        CAL_AUTO float *values = draw_values(kinds[i / 2]);
        CAL_OWNED(cal_stats) clean = stats_of_values(values, COUNT);
        float top = clean->tensors[0]->range.high;
        cal_range_request request = request_for(CAL_METHOD_ENTROPY, "uint8", i % 2);
        assert_true(cal_range_find(clean->tensors[0], &request).high > 0.75F * top);
        values[0] = 3e38F;
        CAL_OWNED(cal_stats) stray = stats_of_values(values, COUNT);
        float high = cal_range_find(stray->tensors[0], &request).high;
        assert_true(high > 0.75F * top && high < 2 * top);
    }
}

static void sqnr_clips_less_than_mse(void **state)
{
    (void)state;
    CAL_AUTO float *values = draw_values(HEAVY_TAILED);
    CAL_OWNED(cal_stats) stats = stats_of_values(values, COUNT);
    cal_range_request request = request_for(CAL_METHOD_MSE, "int4", true);
    float by_mse = cal_range_find(stats->tensors[0], &request).high;
    request.method = CAL_METHOD_SQNR;
    float by_sqnr = cal_range_find(stats->tensors[0], &request).high;
    assert_true(by_sqnr > 1.1F * by_mse && by_sqnr < stats->tensors[0]->range.high);
}

static void averages_follow_batches_and_samples(void **state)
{
    (void)state;
    CAL_OWNED(cal_stats) stats = cal_stats_create();
    const float batches[][4] = {{-1, 1, 0, 3}, {-11, 1, 0, 2}};
    for (size_t i = 0; i < CAL_COUNT(batches); i++)
        observe_batch(stats, "x", &(cal_activation){.values = batches[i], .shape = {2, {2, 2}}});
    const struct {
        cal_method method;
        bool symmetric;
        cal_range range;
    } cases[] = {{CAL_METHOD_EMA, false, {-2, 2.9F}},
                 {CAL_METHOD_EMA, true, {-2.9F, 2.9F}},
                 {CAL_METHOD_ABSMAX, true, {-3.8F, 3.8F}},
                 {CAL_METHOD_MEAN_MINMAX, false, {-3, 1.75F}},
                 {CAL_METHOD_MEAN_MINMAX, true, {-4.25F, 4.25F}},
                 {CAL_METHOD_IDENTITY, false, {-128, 127}}};
    for (size_t i = 0; i < CAL_COUNT(cases); i++) {
        cal_range_request request = request_for(cases[i].method, "int8", cases[i].symmetric);
        cal_range range = cal_range_find(stats->tensors[0], &request);
        assert_float_equal(range.low, cases[i].range.low, 1e-6);
        assert_float_equal(range.high, cases[i].range.high, 1e-6);
    }
}

int main(void)
{
    print_message("seed %d\n", SEED);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_method_is_sound_on_every_grid),
        cmocka_unit_test(mse_and_its_estimate_are_near_the_raw_optimum),
        cmocka_unit_test(percentiles_are_right_to_a_bin),
        cmocka_unit_test(entropy_ignores_zeros_spikes_and_a_far_outlier),
        cmocka_unit_test(sqnr_clips_less_than_mse),
        cmocka_unit_test(averages_follow_batches_and_samples),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
