/* From one activation's settings and statistics to its grid, range and scale. */
#pragma once

#include "engine/ranges/searches.h"
#include "engine/recipe/recipe.h"
#include "engine/stats/record.h"

/* What is known of a tensor before its range is. */
typedef struct {
    bool prefers_symmetric, non_negative;
} cal_hints;

/* Fills what `own` leaves open from the recipe and its target. The method may stay "auto". */
cal_range_request cal_request_resolve(const cal_recipe *recipe, cal_settings own, cal_hints hints);

/* The method whose range has the least estimated error on these tensors, which share a scale. */
cal_method cal_request_choose_method(const cal_range_request *request,
                                     const cal_tensor_stats *const *tensors, size_t count);

cal_qparams cal_request_qparams(const cal_range_request *request, cal_range range);

/* One of the caller's ranges, which the recipe has checked: [low, high], or two arrays. */
size_t cal_given_range_channels(const json_t *range); /* 0 for a single range */
cal_range cal_given_range(const json_t *range, size_t channel);
