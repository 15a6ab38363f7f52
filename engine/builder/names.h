/* Refuses a recipe whose `overrides` or `ranges` name a tensor that the model has not. */
#pragma once

#include "engine/plan/plan.h"

/* `folded` is cal_prepared's. */
cal_status cal_names_check(const cal_plan *plan, json_t *folded, cal_error *err);
