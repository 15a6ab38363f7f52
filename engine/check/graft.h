/* Puts one layer of a quantized model into the float model that it was made from. */
#pragma once

#include "engine/graph/index.h"

/* The two models, whose nodes and tensors pair by name. */
typedef struct {
    const cal_index *floating, *quantized;
    cal_map operators; /* the float model's, by name */
} cal_graft_pair;

cal_graft_pair cal_graft_pair_create(const cal_index *floating, const cal_index *quantized);
void cal_graft_pair_clear(cal_graft_pair *pair);

/* Whether this operator of the quantized model reads anything that quantization has rounded. */
bool cal_graft_is_quantized(const cal_graft_pair *pair, const cal_op *layer);

/* A clone of the float model in which the layer's namesake has its weights, its kernel, and the
 * rounding of its inputs and its output. It borrows from both models. */
cal_model *cal_graft(const cal_graft_pair *pair, const cal_model *floating, const cal_op *layer);

/* The same for a layer that a pass has merged with others, so that it has no namesake. `result` is
 * the layer's result in the quantized model, which has kept its name. */
cal_model *cal_graft_result(const cal_graft_pair *pair, const cal_model *floating,
                            const cal_value *result);
