/* A layer: one weight, seen as a matrix, and the operator that reads it. An operator that
 * multiplies activations alone is a layer too, and one with several weights is several layers. */
#pragma once

#include "engine/plan/roles.h"

typedef struct cal_layer {
    const struct cal_kind *kind;
    const cal_op *op;
    size_t id;            /* its place in cal_network.layers */
    const char *obstacle; /* why it cannot be quantized, in which case the rest may be unset */
    bool trained;         /* the model came with its quantizers, which is its obstacle */
    bool is_conv;         /* Conv or ConvTranspose */

    const cal_value *input;  /* NULL when no activation meets the weight */
    const cal_value *weight; /* NULL when it multiplies two activations */
    size_t weight_slot;
    const cal_value *bias; /* one constant for each output channel, or NULL */
    const cal_op *bias_op; /* the reader of the bias: `op`, or the Add after a MatMul */
    size_t bias_slot;
    bool takes_bias;         /* false when it adds something else, or has no channel axis */
    const cal_value *result; /* the output with the bias added */

    /* The weight as a matrix: one row for each index of `row_axis`, and the other axes, in their
     * order, as columns. Without a row axis (-1) it is a single row. */
    cal_shape shape; /* that these axes are of: the weight's own, or one with axes merged */
    int row_axis, input_channel_axis;
    size_t rows, columns;
    size_t output_channels; /* a multiple of rows */
    int output_axis;        /* where they lie in the output: 1 or -1; 0 when unknown */
    int input_axis;         /* likewise for the input's channels */

    /* Plain: each output is a row times a patch of the input. The rows fall into `groups`, and
     * column k of group g reads input channel (g * columns + k) / kernel. */
    bool plain;
    size_t groups, kernel;

    /* Layers are tied when their weights hold the same values, as they are or transposed. */
    const struct cal_layer *first_tied; /* the first of them, which may be this one; else NULL */
    const struct cal_layer *next_tied;
    bool transposed; /* against the first one's weight */
} cal_layer;

/* Whether the layer is the product of a Softmax's result and the values that it weighs. */
bool cal_layer_weighs_values(const cal_layer *layer);

size_t cal_layer_input_channels(const cal_layer *layer); /* of a plain layer */
const float *cal_parameter_values(const cal_value *parameter);

/* Whether two tied layers have the same rows, so that they can have the same scales. */
bool cal_layer_same_rows(const cal_layer *a, const cal_layer *b);

/* A weight as rows x columns. It is a copy only if the weight is laid out otherwise. */
typedef struct {
    const float *values;
    float *copy;
} cal_matrix;

cal_status cal_layer_matrix(const cal_layer *layer, cal_matrix *out, cal_error *err);
/* The same, but always a copy, which the caller may change. */
cal_status cal_layer_matrix_copy(const cal_layer *layer, cal_matrix *out, cal_error *err);
void cal_matrix_clear(cal_matrix *matrix);

/* Lays such a matrix out as the weight is. */
void cal_layer_unfold(const cal_layer *layer, const float *matrix, float *tensor);

/* Where the weight holds the matrix's entry. */
size_t cal_layer_offset(const cal_layer *layer, size_t row, size_t column);
