/* A layer's quantized weight as tensors of the model. It is stored once, in the layout of the layer
 * that owns it; any other view of it is made by nodes that the runtime folds as it loads. Private
 * to this folder. */
#pragma once

#include "engine/rewrite/qdq.h"

typedef struct {
    const char *levels, *scales;
    const char *zero_points; /* NULL when they are all 0 */
} cal_grid_tensors;

/* The integers, in the layer's shape or, with `flip`, in its transpose. */
const char *cal_weight_levels(cal_rewriter *self, const cal_layer *layer, bool flip);

/* The same with float scales and zero points. These have the rank of the levels, unless there is
 * one of each, and an entry for each group along the axis of the input channels. */
cal_grid_tensors cal_weight_grid(cal_rewriter *self, const cal_layer *layer, bool flip);

/* As a DequantizeLinear takes them, with blocks of this size along the first axis. */
cal_grid_tensors cal_weight_blocks(cal_rewriter *self, const cal_layer *layer, bool flip,
                                   size_t block_size);

/* Turns some or all of cal_weight_grid()'s levels into floats, and returns the last node. `axis` is
 * where their input channels lie. */
cal_node *cal_weight_scale_levels(cal_rewriter *self, cal_graph *graph, const cal_layer *layer,
                                  cal_grid_tensors grid, int axis);

/* The rounded weight as floats, in the weight's own shape. */
const char *cal_weight_as_floats(cal_rewriter *self, const cal_layer *layer);

/* Only the rows from `first` up to `end`, of a matrix whose scales follow the layer's rows. */
const char *cal_weight_rows_as_floats(cal_rewriter *self, const cal_layer *layer, size_t first,
                                      size_t end);

/* Puts the weight behind a DequantizeLinear, which becomes the layer's witness. */
void cal_rewrite_dequantized_weight(cal_rewriter *self, const cal_layer *layer);
