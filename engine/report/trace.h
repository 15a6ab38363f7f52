/* The parts of a report that are read off the plan. */
#pragma once

#include "engine/report/shares.h"

/* Each layer, and each other operator that is quantized or was kept from it: whether, why, and
 * with what scales. */
json_t *cal_trace_layers(const cal_quantized *outcome);

/* The recipe that gives this plan with nothing left to choose. */
json_t *cal_trace_recipe(const cal_plan *plan);
