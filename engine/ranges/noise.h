/* The squared error of quantizing a tensor, in time that depends on the grid's levels alone.
 *
 * Running totals of count, sum and sum of squares give the error of all the values that round to
 * one level in two look-ups. They run outward from zero, one set for each sign, so that a huge
 * value cannot swamp the small ones. */
#pragma once

#include "engine/stats/record.h"

typedef struct cal_noise cal_noise;

cal_noise *cal_noise_create(const cal_tensor_stats *tensor);
void cal_noise_free(cal_noise *noise);
CAL_OWNED_TYPE(cal_noise)

typedef struct {
    /* Beyond this many levels from zero, rounding an integer grid is taken to add step^2 / 12. */
    int measured_levels;
    double clip_weight;
} cal_noise_model;

/* From 512 levels on, a bin is wider than a step, and the histogram can tell no more. */
#define CAL_TRUE_NOISE ((cal_noise_model){.measured_levels = 512, .clip_weight = 1})

/* The total over all values. */
double cal_noise_total(const cal_noise *noise, const cal_grid *grid, cal_qparams params,
                       cal_noise_model model);

/* The part of it that comes of clamping to [low, high], where low <= 0 <= high. */
double cal_noise_clipping(const cal_noise *noise, double low, double high);

/* The `low` for which [low, low + width] clips least, holding zero and staying within the data. */
double cal_noise_best_window(const cal_noise *noise, double width);
