/* What a target's runtime does not load, or computes wrongly, though ONNX allows it. */
#pragma once

#include "engine/plan/plan.h"

/* Refuses a plan that has such a layer, with the reason. Its weights must have their scales. */
cal_status cal_target_rules_check(const cal_plan *plan, cal_error *err);

/* Whether QNN is known to get the operator wrong, in float too, or to fail on loading it. The
 * rewrite leaves such an operator to the CPU. */
bool cal_npu_miscomputes(const cal_op *op);
