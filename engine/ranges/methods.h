/* From a tensor's statistics to its range. No inference; thread-safe. */
#pragma once

#include "engine/base/grid.h"
#include "engine/stats/stats.h"

typedef enum {
    CAL_METHOD_AUTO, /* resolved by the plan before it gets here */
    CAL_METHOD_MINMAX,
    CAL_METHOD_MEAN_MINMAX,
    CAL_METHOD_EMA,
    CAL_METHOD_ABSMAX,
    CAL_METHOD_PERCENTILE,
    CAL_METHOD_ENTROPY,
    CAL_METHOD_MSE,
    CAL_METHOD_SQNR,
    CAL_METHOD_HISTOGRAM,
    CAL_METHOD_IDENTITY, /* the grid's own ends; the plan sets scale 1 and zero point 0 */
} cal_method;

extern const char *const cal_method_names[]; /* in the enum's order; ends with NULL */

typedef struct {
    cal_method method;
    bool symmetric;    /* search one threshold t on magnitudes, and give [-t, t] */
    double percentile; /* 99.99 */
    double momentum;   /* 0.9 */
    /* What the searches minimise error on. An unsigned grid that is not symmetric may come with
     * `symmetric` set, for a tensor with no negative values: then [-t, t] is laid on as [0, t]. */
    cal_grid grid;
} cal_range_request;

/* The tensor must have a finite value. */
cal_range cal_range_find(const cal_tensor_stats *tensor, const cal_range_request *request);

/* The mean squared error of quantizing the tensor's finite values, from its histogram. */
double cal_range_error(const cal_tensor_stats *tensor, const cal_grid *grid, cal_qparams params);
