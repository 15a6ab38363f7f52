/* Finds out which keys a decoder's mask lets each query see. Exporters build that mask in many
 * ways, and a sliding window may be longer than any sample, so the mask's part of the graph is run.
 */
#pragma once

#include "engine/passes/pass.h"

enum { CAL_NOT_CAUSAL = 0, CAL_NO_WINDOW = -1 };

/* How many keys each query sees, if those are its own and the ones just before it. `mask` is a
 * float tensor of the model as it is now, which is added to the scores. */
int64_t cal_mask_window(const cal_model *model, const char *mask);
