/* Chains of operators that run as one, so that no quantizer may split them. */
#pragma once

#include "engine/plan/choice.h"
#include "engine/plan/network.h"
#include "engine/recipe/recipe.h"

/* Sets next[op->id] to the operator that is fused after each one. `choices` is by operator, and
 * `folded` is cal_prepared's. Refuses a group in `fuse` that is not a chain from a layer. */
cal_status cal_chains_link(const cal_network *network, const json_t *folded,
                           const cal_recipe *recipe, const cal_layer_choice *choices,
                           const cal_op **next, cal_error *err);
