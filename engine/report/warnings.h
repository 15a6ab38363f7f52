/* What the user should know about a calibration before trusting a model made from it. */
#pragma once

#include "engine/plan/plan.h"

/* Appends to `warnings`. `stats` are the stored ones, and may be NULL. */
void cal_warn_of_calibration(json_t *warnings, const cal_plan *plan, const cal_stats *stats);
