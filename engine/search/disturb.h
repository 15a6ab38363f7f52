/* Adds the errors of rounding to float tensors, in place. */
#pragma once

#include "engine/search/noise.h"

/* Rounds to the quantizer's grid or, for NULL, to eight bits between the tensor's extremes. */
void cal_input_round(const cal_tensor *tensor, const cal_quantizer *quantizer);
/* The power of the error that this would add, over the tensor's. */
double cal_input_error(const cal_tensor *tensor, const cal_quantizer *quantizer);

/* Stands in for a weight's rounding error, at the layer's result. The real error is a fixed linear
 * function of the input, so it is loud where the input is and does not average out over positions.
 * A multiple of the next channel is like that, where random numbers would not be. */
typedef struct {
    int axis; /* of the channels; 0 takes the tensor as one, with an error relative to it */
    size_t channels;
    double *noise; /* by channel: the error's power */
    double *power; /* by channel: the sum of the squares seen */
    double count;  /* of those in each channel */
} cal_weight_error;

cal_weight_error cal_weight_error_create(const cal_unit *unit);
void cal_weight_error_clear(cal_weight_error *error);

/* Every tensor is surveyed before any is changed. Finishing gives the error's share of the power.
 */
void cal_weight_error_survey(cal_weight_error *error, const cal_tensor *tensor);
double cal_weight_error_finish(cal_weight_error *error);
void cal_weight_error_apply(const cal_weight_error *error, const cal_tensor *tensor);
