/* Questions put to a tensor's histogram. Values are taken to lie evenly within their bin. */
#pragma once

#include "engine/stats/record.h"

typedef enum {
    CAL_VIEW_VALUES,
    CAL_VIEW_NEGATED,
    CAL_VIEW_MAGNITUDES,
} cal_view;

/* The quantile, 0 to 1, of the finite values, interpolated as NumPy does by default. */
double cal_quantile(const cal_tensor_stats *tensor, cal_view view, double fraction);

/* Adds the non-zero values between `low` and `high` to `count` bins of equal width. */
void cal_rebin(const cal_tensor_stats *tensor, cal_view view, double low, double high, double *bins,
               size_t count);

/* The same for all finite values, zeros too, over the tensor's own range. */
void cal_rebin_all(const cal_tensor_stats *tensor, double *bins, size_t count);
