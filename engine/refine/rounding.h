/* Rounds a layer's weight to its grid. Thread-safe. */
#pragma once

#include "engine/plan/weights.h"
#include "engine/refine/covariance.h"

typedef struct {
    cal_rounding rounding;
    bool keep_floats; /* for a model whose weights stay behind a QuantizeLinear */
    int threads;      /* at most 1 inside a parallel loop */
    /* NULL, or where to write the values that the levels stand for, as the float weight has them.
     */
    float *values;
    /* What is known of the input; each may be NULL. Without a covariance, rounding is to the
     * nearest level. */
    const cal_covariance *covariance;
    const cal_patches *patches; /* to aim at the float model's outputs with, as block.h has them */
    const float *means;         /* by column, for the mean errors of nearest rounding */
} cal_rounding_request;

/* Whether rounding with this covariance finds the scales anew, so that any will do until then. */
bool cal_rounding_refits(const cal_covariance *covariance, const cal_weight_spec *spec);

/* Fills in the rest of `weights`. `matrix` is the one that its scales were found for, rotated
 * if they have a rotation. */
cal_status cal_weights_round(const cal_layer *layer, const cal_rounding_request *request,
                             const float *matrix, cal_weights *weights, cal_error *err);
