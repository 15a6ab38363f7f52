/* Makes weights in the order in which the model uses them, on the inputs that the quantized layers
 * before them give (engine/refine/walk.h). Such weights depend on the whole plan, which owns them.
 */
#pragma once

#include "engine/plan/plan.h"
#include "engine/replay/samples.h"

/* Whether the recipe asks for any weights that are made so. */
bool cal_sequential_is_wanted(const cal_recipe *recipe);

/* Gives weights to the plain layers that `leads` marks, if samples reach them and they gain from
 * it. The plan must have its activations' scales. */
cal_status cal_sequential_round(const cal_context *context, const cal_samples *samples,
                                const bool *leads, cal_plan *plan, cal_error *err);
