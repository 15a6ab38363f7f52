/* The QuantizeLinear and DequantizeLinear nodes that a model came with, from quantization-aware
 * training. Its weights are adapted to their grids, so calibd keeps those grids as they are. */
#pragma once

#include "engine/graph/index.h"

/* Of ONNX, or of the runtime, whose own have more types. */
bool cal_node_quantizes(const cal_node *node);
bool cal_node_dequantizes(const cal_node *node);

/* The DequantizeLinear that the value comes from, perhaps transposed or reshaped; or NULL. Takes
 * NULL. */
const cal_op *cal_dequantizer_of(const cal_value *value);

/* Gives a DequantizeLinear of constant bytes the same values as int8 if they were uint8, or the
 * reverse. Does nothing if its scale or zero point is not constant. */
void cal_dequantizer_switch_sign(cal_model *model, const cal_op *op);
