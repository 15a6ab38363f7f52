/* How much of a model a plan has quantized. The shares count every weight and every multiply-add
 * in the model, not only those that could be quantized. */
#pragma once

#include "engine/plan/plan.h"
#include "engine/price/workload.h"

/* A plan, and what came of it. */
typedef struct {
    const cal_plan *plan;
    const cal_workload *workload;
    const bool *kernels; /* by layer: the runtime runs it in integers */
    size_t size_bytes, float_size_bytes;
} cal_quantized;

/* {layers: {quantized, total}, integer_kernel_share, weight_share} */
json_t *cal_shares(const cal_quantized *outcome);

/* Of one sample, in all of the operator's layers. */
double cal_outcome_multiply_adds(const cal_quantized *outcome, const cal_op *op);

/* Whether the result holds no float copy of this constant. */
bool cal_outcome_replaces(const cal_quantized *outcome, const cal_value *constant);
/* How many float values a constant holds; 0 for any other value. */
size_t cal_float_constant_values(const cal_value *value);
