/* Which axis of each input counts samples. */
#pragma once

#include "engine/graph/model.h"

/* One for each of cal_model_inputs(): the axis that is named like a batch, or the second where a
 * recurrent layer reads the input as [time, batch, features], or else 0. The caller frees it. */
int *cal_model_batch_axes(const cal_model *model);
