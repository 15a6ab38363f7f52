/* Types and shapes as the runtime infers them, without running the model. */
#pragma once

#include "engine/graph/model.h"

/* Replaces every graph's value_info, and completes the declarations of inputs and outputs that
 * lack a type or a rank. Names must be unique. Fails if the runtime cannot load the model. */
cal_status cal_model_infer(cal_model *model, cal_error *err);
