/* Rounds a layer's weight to its grid. Thread-safe. */
#pragma once

#include "engine/plan/weights.h"
#include "engine/refine/moments.h"

typedef struct {
    cal_rounding rounding;
    bool keep_floats; /* for a model whose weights stay behind a QuantizeLinear */
    /* What is known of the input; each may be NULL. Without moments, rounding is to the nearest. */
    const cal_patch_moments *moments;
    const float
        *factors; /* by input channel: what it was divided by after the moments were taken */
    const cal_tensor_stats *channel_stats;
} cal_rounding_request;

/* Fills in the rest of `weights`. `matrix` is cal_layer_matrix()'s. */
cal_status cal_weights_round(const cal_layer *layer, const cal_rounding_request *request,
                             const float *matrix, cal_weights *weights, cal_error *err);
