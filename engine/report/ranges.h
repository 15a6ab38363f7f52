/* Ranges and scales as compute_ranges gives them: {ranges, qparams}. Weights are in qparams only.
 */
#pragma once

#include "engine/plan/plan.h"

/* An empty document. */
json_t *cal_ranges_create(void);

/* Adds the plan's quantized activations, and those of its weights that have scales. */
void cal_ranges_add_plan(json_t *document, const cal_plan *plan);

/* Adds a tensor that was observed apart from any graph, unless it is there already. */
cal_status cal_ranges_add_observed(json_t *document, const cal_recipe *recipe,
                                   const cal_tensor_stats *tensor, cal_error *err);

/* {dtype, scale, zero_point, axis, ...} of one activation. */
json_t *cal_quantizer_json(const cal_quantizer *quantizer);
