/* The noise that rounding a weight to the nearest levels adds to its layer's output, as estimated
 * from the size of the steps and the power of the inputs. */
#pragma once

#include "engine/builder/float_model.h"

typedef struct {
    const cal_layer *layer;
    const cal_patch_moments *moments; /* NULL takes every input's power for 1 */
    const float *factors;             /* that the inputs were divided by since, or NULL */
} cal_weighted_layer;

cal_weighted_layer cal_weighted_layer_of(const cal_float_model *model,
                                         const cal_moment_set *moments, const cal_layer *layer);

/* The grid that noise is measured with: eight bits, and a scale for each row. */
cal_weight_spec cal_reference_grid(void);

typedef struct {
    double noise, signal; /* powers; the signal is as if the inputs were independent */
} cal_row_power;

/* Of one row at the reference grid. */
cal_row_power cal_row_noise(const cal_weighted_layer *it, size_t row);
/* The sums over a few rows, which are the same for every grid. */
cal_row_power cal_weight_noise(const cal_weighted_layer *it, const cal_weight_spec *spec);
