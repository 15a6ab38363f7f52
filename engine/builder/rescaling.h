/* The sites that a recipe's smooth_quant and equalize rescale, with their factors. They are chosen
 * as if every layer were quantized, so that changing one layer's form changes no other's weights.
 */
#pragma once

#include "engine/refine/factors.h"

typedef struct {
    const cal_site *site;
    const float *factors;
    const char *mul;      /* the name of its Mul's output; NULL for a site that folds */
    cal_range **extremes; /* by member: over all stored samples once it is divided, or NULL */
    double gain;          /* the noise before over the noise after, as estimated */
    json_t *record;       /* as engine/refine/rescale.h has it */
} cal_rescaled_site;

typedef struct cal_rescaling {
    cal_rescaled_site *items;
    size_t count;
    cal_stats_list replays; /* of the tensors that it divides */
    cal_sites sites;
    cal_arena *arena;
} cal_rescaling;

/* `plan` is placed, and quantizes all that it can. */
cal_status cal_rescaling_choose(const cal_context *context, const cal_plan *plan,
                                const cal_study *study, cal_rescaling **out, cal_error *err);
void cal_rescaling_free(cal_rescaling *rescaling);
CAL_OWNED_TYPE(cal_rescaling)
