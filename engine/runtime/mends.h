/* Works around the faults of older versions of ONNX Runtime in calibd's own sessions, so that a
 * model is measured by what its operators are defined to compute. No result holds these edits. */
#pragma once

#include "engine/graph/model.h"

/* Leaves the graph out of order until cal_model_tidy(). */
void cal_mend_for_runtime(cal_model *model);
