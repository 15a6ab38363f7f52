/* The steps of preparation, in the order in which they run. From cal_name_everything() on, each
 * needs and keeps unique names, and leaves the model tidy. */
#pragma once

#include "engine/base/context.h"
#include "engine/graph/edit.h"
#include "engine/graph/index.h"

/* A function's tensors and nodes are named "<calling node>/<their own name>". */
cal_status cal_inline_functions(cal_model *model, const cal_limits *limits, cal_error *err);

/* The names of the inputs with an initializer that a caller is meant to be able to replace. */
cal_map cal_find_optional_inputs(const cal_model *model);

/* Makes initializers of Constant nodes and sparse initializers, and takes all initializers off the
 * inputs but for the `optional` ones. */
cal_status cal_gather_constants(cal_model *model, const cal_map *optional, cal_error *err);

/* Of several things with one name, the outermost and then the first keeps it. */
cal_status cal_name_everything(cal_model *model, cal_error *err);

/* Fails unless the model is float, but for the quantizers of quantization-aware training. */
cal_status cal_refuse_quantized(const cal_model *model, cal_error *err);

/* `half` is CAL_F16 or CAL_BF16. */
cal_status cal_widen(cal_model *model, cal_dtype half, cal_error *err);
bool cal_uses_half(const cal_model *model, cal_dtype half);

/* Whether it does more with bfloat16 than keep weights in it, which are cast before their use. */
bool cal_computes_in_bfloat16(const cal_model *model);

/* Removes Identity, inference-time Dropout and Casts that change nothing. */
void cal_bypass_no_ops(cal_model *model);

/* Turns each CastLike whose type is known into a Cast, which can be folded. Returns whether any. */
bool cal_settle_cast_likes(cal_model *model);

cal_status cal_fold_constants(const cal_context *context, cal_model *model, cal_error *err);
bool cal_node_is_random(const cal_node *node);

/* Stores as uint8 the trained weights whose int8 products would overflow on a CPU without VNNI. */
void cal_unsign_trained_weights(cal_model *model);

/* Folds padding and per-channel arithmetic into layers. Sets hosts[removed node] = its layer. */
cal_status cal_fold_into_layers(cal_model *model, json_t *hosts, cal_error *err);
