/* The methods that search. Private to this folder. The tensor's range must have some width. */
#pragma once

#include "engine/ranges/methods.h"
#include "engine/ranges/noise.h"

cal_range cal_search_least_noise(const cal_tensor_stats *tensor, const cal_range_request *request,
                                 cal_noise_model model);
cal_range cal_search_entropy(const cal_tensor_stats *tensor, const cal_range_request *request);
cal_range cal_search_torch_histogram(const cal_tensor_stats *tensor, const cal_grid *grid);

static inline cal_range cal_range_mirrored(double threshold)
{
    return (cal_range){0.0F - (float)threshold, (float)threshold};
}

static inline float cal_range_magnitude(cal_range range)
{
    return fmaxf(fabsf(range.low), fabsf(range.high));
}

static inline bool cal_grid_is_symmetric(const cal_grid *grid)
{
    return grid->symmetric || grid->type->is_float;
}

/* Whether a threshold t is laid on the grid as [0, t]. */
static inline bool cal_is_one_sided(const cal_tensor_stats *tensor, const cal_grid *grid)
{
    return tensor->range.low >= 0 && !cal_grid_is_symmetric(grid);
}
