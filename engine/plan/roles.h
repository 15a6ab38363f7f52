/* What an operator means for placement. */
#pragma once

#include "engine/graph/index.h"

typedef enum {
    CAL_ROLE_FLOAT, /* it has no integer kernel worth using */
    CAL_ROLE_LAYER, /* Conv, ConvTranspose, Gemm, MatMul: the layers that take quantizers */
    CAL_ROLE_CHEAP, /* it has one, and its output needs a scale of its own */
    CAL_ROLE_GATED, /* the same, but only with `elementwise: gated`: a sigmoid, or a constant
                       operand */
    CAL_ROLE_SHAPE, /* it reads no values */
    /* The rest move data, so their inputs and outputs can share a scale. */
    CAL_ROLE_RESHAPE, /* every value comes out once */
    CAL_ROLE_SELECT,  /* quantizing before it gives the same as quantizing after it */
    CAL_ROLE_CARRY,   /* it keeps integers as they are, but is no reason to quantize earlier */
} cal_role;

cal_role cal_role_of(const cal_op *op);
bool cal_role_computes(cal_role role); /* cheap or gated */
bool cal_role_moves_data(cal_role role);

/* How many of the first inputs carry data, rather than shapes, indices or a bias. */
size_t cal_data_input_count(const cal_op *op);

/* A float32 tensor that follows from the data, so that samples show its range. Takes NULL. */
bool cal_is_activation(const cal_value *value);

/* A float32 initializer with at least one value. Takes NULL. */
bool cal_is_parameter(const cal_value *value);

/* Relu, or Clip with constant bounds: the quantizer that follows does its work. */
bool cal_is_clamp(const cal_op *op);

/* Whether each value of its result follows from the values at the same place in its operands. */
bool cal_is_elementwise(const cal_op *op);

/* `marked` is by value. Marks all that depends on the values of those that are marked, and not just
 * on their shapes, and all that is random or comes out of a nested graph. */
void cal_trace_data(const cal_index *index, bool *marked);
