/* Float16, as the last change to a finished model.
 *
 * Weights are stored in float16 wherever their values fit. Arithmetic needs more care, since a
 * float16 ends at 65,504 and loses what is under 0.00006:
 *
 *   magnitudes.c   measures how large and how small each tensor gets
 *   survey.c       keeps that, so that it is measured once
 *   operators.c    lists the operators that may run in float16
 *   choose.c       gives float16 to each product whose values fit, or fit once they are scaled by a
 *                  power of two, and float32 to each operator whose values do not. One minimum cut
 *                  gives the others the type that takes the fewest casts
 *   order.c        reorders channels, so that long sums lose less
 *   narrow.c       writes the casts, the scalings and the constants */
#pragma once

#include "engine/plan/plan.h"
#include "engine/replay/samples.h"

/* Readies a plan whose recipe asks for float16, and leaves any other alone. It borrows the context,
 * and the samples on which arithmetic is measured. If those are NULL, only weights change. */
void cal_half_prepare(cal_plan *plan, const cal_context *context, const cal_samples *samples);

bool cal_half_computes(const cal_plan *plan); /* whether it has such samples */

/* Edits what the rewrite made of a plan that is ready, and the model then borrows from the plan.
 * Inputs and outputs keep their types, except for a decoder's cache if the recipe asks for that and
 * `float_interface` is false.
 *
 * *report, unless `report` is NULL, is {arithmetic, cache, products, float16_products, casts,
 * rescaled: [{node, tensor, peak, reason, factor}], float32: [the same without factor]}. */
cal_status cal_half_narrow(const cal_plan *plan, bool float_interface, cal_model *model,
                           json_t **report, cal_error *err);
