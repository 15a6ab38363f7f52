/* `elementwise: whole_graph`. An NPU runs an operator in integers only if all its operands come
 * through DequantizeLinear and its results go to QuantizeLinear. So every operator that it has is
 * quantized, whatever that gains. */
#pragma once

#include "engine/plan/scales.h"

/* Models hide a position from a Softmax by adding this or less to its score. */
enum { CAL_MASK_VALUE = -10000 };

/* Chooses it, with 16-bit activations, if the target wants it and the recipe leaves that open. Fits
 * observe only some of the tensors, so the rest need samples to replay. Returns whether it chose.
 */
bool cal_whole_graph_resolve(cal_recipe *recipe, bool may_choose);

/* Whether the NPU has the operator, which is no layer, in integers. */
bool cal_whole_graph_takes(const cal_op *op);

/* Adds the other operators to a placement of the layers. `excluded` is by operator. */
void cal_whole_graph_place(const cal_network *network, const cal_layer_choice *choices,
                           const char *const *excluded, cal_placement *placement);

extern const char cal_reason_shapes_only[];

/* A mask's value would leave no levels for the scores. This is how far down it need go instead. */
float cal_whole_graph_mask_depth(const cal_scales_request *request);

/* The range for values that share a scale, from the one that their method found. */
cal_range cal_whole_graph_range(const cal_scales_request *request, const cal_value *const *members,
                                size_t count, const cal_range_request *wanted, float mask_depth,
                                cal_range found);
