/* Gets the statistics that a plan needs and that the fits do not hold, by replaying samples. */
#pragma once

#include "engine/builder/build.h"

cal_scales_request cal_scales_request_of(const cal_plan *plan);

/* Observes what the plan lacks: the tensors that `model` divides there, and the others in the
 * plain model. It need not find them all. `rescaling` is the model's, or NULL. */
cal_status cal_observe_missing(cal_builder *builder, const cal_float_model *model,
                               cal_rescaling *rescaling, const cal_plan *plan, cal_error *err);

/* Places the plan again without the tensors that it still lacks, if calibd and not the recipe
 * wanted them, and else refuses it. */
cal_status cal_observe_give_up(cal_builder *builder, cal_plan *plan, cal_error *err);
