/* Lets a model with float16 inputs or outputs, such as a decoder's cache, run on another's data. */
#pragma once

#include "engine/graph/model.h"

/* Makes float32, behind a Cast, each float16 input and output that `like` has in float32. */
void cal_half_widen_ports(cal_model *model, const cal_model *like);
