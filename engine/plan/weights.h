/* A layer's weight on its grid: scales first, then levels. */
#pragma once

#include "engine/plan/rotation.h"
#include "engine/plan/scales.h"

typedef struct {
    cal_grid grid;
    bool per_channel;
    size_t group_size;   /* input channels that share a scale; 0 for all */
    const json_t *given; /* the caller's range, or NULL */
    bool clip;           /* search each range for the least error rather than take its extremes */
    bool half_scales;    /* where they all lie within float16's reach */
    /* A lower bound on the input's scale when the bias becomes int32 at the product of the two
     * scales, else 0. The weight's scale is widened until the bias fits. */
    float input_scale;
} cal_weight_spec;

typedef struct cal_weights {
    cal_weight_spec spec;
    cal_qparams *params; /* rows x row_params, or one for the whole weight */
    size_t row_params;   /* 0 when there is one for the whole weight */
    uint32_t *slots;     /* by column: which of its row's params it uses */
    size_t param_count;
    bool halved;  /* the scales are float16 values */
    bool widened; /* for the bias */

    cal_rotation rotation; /* that the weight had before it was laid on the grid */
    float *centre;         /* by column: what was then taken from every row; may be NULL */

    /* After rounding: */
    cal_rounding rounding;
    void *packed;       /* in the weight's own layout */
    float *unfolded;    /* floats that quantize to the same levels, if they were asked for */
    float *mean_errors; /* by row: what rounding adds to the output on average; may be NULL */
} cal_weights;

/* `input` is NULL when the layer uses no stored scale. */
cal_status cal_weight_spec_resolve(const cal_recipe *recipe, const cal_layer *layer,
                                   const cal_layer_choice *choice, const cal_quantizer *input,
                                   cal_weight_spec *out, cal_error *err);

/* Finds the scales. `matrix` is cal_layer_matrix()'s. */
cal_status cal_weights_create(const cal_layer *layer, const cal_weight_spec *spec,
                              const float *matrix, cal_weights **out, cal_error *err);
void cal_weights_free(cal_weights *weights);
CAL_OWNED_TYPE(cal_weights)

/* Whether cal_weights_create() would find the same scales for this spec. */
bool cal_weights_match(const cal_weights *weights, const cal_layer *layer,
                       const cal_weight_spec *spec);

static inline const cal_qparams *cal_weights_row(const cal_weights *weights, size_t row)
{
    return weights->params + row * weights->row_params;
}

/* A stored level of a type of at most eight bits, as an unsigned field of that width. */
unsigned cal_weights_bits(const cal_weights *weights, const cal_layer *layer, size_t row,
                          size_t column);

/* The shape and axis of the scales for a layer that reads them, which may be a transposed one. */
cal_shape cal_weights_shape(const cal_weights *weights, const cal_layer *layer);
int cal_weights_axis(const cal_weights *weights, const cal_layer *layer); /* -1 for none */

/* The scales and zero points in that shape. The caller frees them. */
cal_qparams *cal_weights_laid_out(const cal_weights *weights, const cal_layer *layer);
