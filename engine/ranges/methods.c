#include "engine/ranges/searches.h"
#include "engine/stats/query.h"

const char *const cal_method_names[] = {"auto",   "minmax",     "mean_minmax", "ema",
                                        "absmax", "percentile", "entropy",     "mse",
                                        "sqnr",   "histogram",  "identity",    NULL};

/* Rounding noise averages out in the next layer's sums, while clipping errs one way, on the values
 * that matter most. So `sqnr` takes the former at its expectation and counts the latter thrice. */
static const cal_noise_model sqnr_noise = {.measured_levels = 0, .clip_weight = 3};

static cal_range mean_extremes(const cal_tensor_stats *tensor, bool symmetric)
{
    const cal_mean *means = tensor->extremes;
    if (symmetric)
        return cal_range_mirrored(cal_mean_value(&means[CAL_SAMPLE_MAGNITUDE]));
    return (cal_range){(float)cal_mean_value(&means[CAL_SAMPLE_LOW]),
                       (float)cal_mean_value(&means[CAL_SAMPLE_HIGH])};
}

/* The first logged batch seeds the average. */
static cal_range moving_average(const cal_tensor_stats *tensor, double momentum, bool magnitudes)
{
    double low = 0, high = 0;
    for (size_t i = 0; i < tensor->log_count; i++) {
        cal_range batch = tensor->log[i];
        if (magnitudes)
            batch = cal_range_mirrored(cal_range_magnitude(batch));
        double kept = i ? momentum : 0;
        low = kept * low + (1 - kept) * batch.low;
        high = kept * high + (1 - kept) * batch.high;
    }
    return (cal_range){(float)low, (float)high};
}

static cal_range percentile(const cal_tensor_stats *tensor, double percent, bool symmetric)
{
    double fraction = percent / 100;
    if (symmetric)
        return cal_range_mirrored(cal_quantile(tensor, CAL_VIEW_MAGNITUDES, fraction));
    float low = (float)cal_quantile(tensor, CAL_VIEW_VALUES, 1 - fraction);
    float high = (float)cal_quantile(tensor, CAL_VIEW_VALUES, fraction);
    return (cal_range){fminf(low, high), fmaxf(low, high)};
}

static cal_range by_method(const cal_tensor_stats *tensor, const cal_range_request *request)
{
    if (tensor->range.low == tensor->range.high)
        return tensor->range;
    switch (request->method) {
    case CAL_METHOD_MEAN_MINMAX:
        return mean_extremes(tensor, request->symmetric);
    case CAL_METHOD_EMA:
    case CAL_METHOD_ABSMAX:
        return moving_average(tensor, request->momentum, request->method == CAL_METHOD_ABSMAX);
    case CAL_METHOD_PERCENTILE:
        return percentile(tensor, request->percentile, request->symmetric);
    case CAL_METHOD_ENTROPY:
        return cal_search_entropy(tensor, request);
    case CAL_METHOD_MSE:
        return cal_search_least_noise(tensor, request, CAL_TRUE_NOISE);
    case CAL_METHOD_SQNR:
        return cal_search_least_noise(tensor, request, sqnr_noise);
    case CAL_METHOD_HISTOGRAM:
        return cal_search_torch_histogram(tensor, &request->grid);
    default:
        return tensor->range;
    }
}

static float clamp(float value, cal_range bounds)
{
    return fminf(fmaxf(value, bounds.low), bounds.high) + 0.0F;
}

cal_range cal_range_find(const cal_tensor_stats *tensor, const cal_range_request *request)
{
    if (request->method == CAL_METHOD_IDENTITY)
        return (cal_range){(float)cal_grid_least(&request->grid),
                           (float)cal_grid_most(&request->grid)};
    cal_range range = by_method(tensor, request);
    if (request->symmetric || request->method == CAL_METHOD_ABSMAX)
        return cal_range_mirrored(
            fminf(cal_range_magnitude(range), cal_range_magnitude(tensor->range)));
    float low = clamp(range.low, tensor->range);
    return (cal_range){low, fmaxf(low, clamp(range.high, tensor->range))};
}

double cal_range_error(const cal_tensor_stats *tensor, const cal_grid *grid, cal_qparams params)
{
    if (!tensor->finite)
        return 0;
    CAL_OWNED(cal_noise) noise = cal_noise_create(tensor);
    return cal_noise_total(noise, grid, params, CAL_TRUE_NOISE) / (double)tensor->finite;
}
