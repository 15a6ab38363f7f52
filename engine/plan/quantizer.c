#include "engine/plan/quantizer.h"

#include "engine/ranges/noise.h"

#include <math.h>

static const double default_percentile = 99.99, default_momentum = 0.9;

static cal_dtype default_dtype(const cal_target *target, const cal_range_request *request,
                               bool non_negative)
{
    if (target->signed_symmetric || request->method == CAL_METHOD_IDENTITY)
        return CAL_I8;
    return !request->symmetric || non_negative || target->unsigned_activations ? CAL_U8 : CAL_I8;
}

cal_range_request cal_request_resolve(const cal_recipe *recipe, cal_settings own, cal_hints hints)
{
    const cal_target *target = recipe->target;
    cal_settings_fill(&own, &recipe->activations);
    bool absmax = own.method == CAL_METHOD_ABSMAX;
    bool symmetric = absmax || target->signed_symmetric || (own.type && own.type->is_float) ||
                     recipe->mode == CAL_MODE_SYM || hints.prefers_symmetric;
    cal_range_request request = {
        .method = own.method,
        .symmetric = cal_choice_or(own.symmetric, symmetric) == CAL_YES,
        .percentile = own.percentile > 0 ? own.percentile : default_percentile,
        .momentum = own.has_momentum ? own.momentum : default_momentum,
    };
    /* Unless the type is dictated, a symmetric range with no negative value spends no sign bit. */
    bool unsigned_half = hints.non_negative && !own.type && !absmax && !target->signed_symmetric;
    request.grid = (cal_grid){
        .type = own.type ? own.type : cal_qtype_of(default_dtype(target, &request, unsigned_half)),
        .symmetric = request.symmetric && !unsigned_half,
        .full_scale = cal_choice_or(own.full_scale, target->full_scale) == CAL_YES,
        .eps = (float)own.eps,
    };
    bool reduce = target->reduce_activations && request.grid.type->bits == 8;
    request.grid.reduce_range = cal_choice_or(own.reduce_range, reduce) == CAL_YES;
    return request;
}

cal_qparams cal_request_qparams(const cal_range_request *request, cal_range range)
{
    if (request->method == CAL_METHOD_IDENTITY)
        return (cal_qparams){1, 0};
    if (request->symmetric && !request->grid.symmetric)
        range.low = 0;
    /* A tensor that was always zero may not stay so, and the next layer's bias is rounded to a
     * multiple of this scale. */
    if (range.low == 0 && range.high == 0 && request->grid.eps == 0)
        range.high = 1;
    return cal_grid_fit(&request->grid, range);
}

/* Rounding noise averages out in later sums and poolings. Clipping does not: it errs one way, on
 * the largest values, and new data will pass the ends more often than the data seen. */
static const cal_noise_model estimate = {.measured_levels = 512, .clip_weight = 8};

cal_method cal_request_choose_method(const cal_range_request *request,
                                     const cal_tensor_stats *const *tensors, size_t count)
{
    static const cal_method candidates[] = {CAL_METHOD_MINMAX, CAL_METHOD_SQNR, CAL_METHOD_MSE,
                                            CAL_METHOD_PERCENTILE};
    cal_qparams params[CAL_COUNT(candidates)];
    for (size_t i = 0; i < CAL_COUNT(candidates); i++) {
        cal_range_request trial = *request;
        trial.method = candidates[i];
        cal_range range = {INFINITY, -INFINITY};
        CAL_EACH (tensor, tensors, count)
            range = cal_range_union(range, cal_range_find(*tensor, &trial));
        params[i] = cal_request_qparams(&trial, range);
    }
    double errors[CAL_COUNT(candidates)] = {0};
    CAL_EACH (tensor, tensors, count) {
        CAL_OWNED(cal_noise) noise = cal_noise_create(*tensor);
        for (size_t i = 0; i < CAL_COUNT(candidates); i++)
            errors[i] += cal_noise_total(noise, &request->grid, params[i], estimate);
    }
    size_t best = 0;
    for (size_t i = 1; i < CAL_COUNT(candidates); i++)
        if (errors[i] < 0.98 * errors[best])
            best = i;
    return candidates[best];
}

size_t cal_given_range_channels(const json_t *range)
{
    return json_array_size(json_array_get(range, 0));
}

static float given_end(const json_t *end, size_t channel)
{
    return (float)json_number_value(json_is_array(end) ? json_array_get(end, channel) : end);
}

cal_range cal_given_range(const json_t *range, size_t channel)
{
    return (cal_range){given_end(json_array_get(range, 0), channel),
                       given_end(json_array_get(range, 1), channel)};
}
