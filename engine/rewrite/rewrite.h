/* Turns a plan into a standard QDQ model. */
#pragma once

#include "engine/plan/plan.h"

/* The result shares weights with the plan and its model, so both must outlive it. With
 * `float_interface`, inputs and outputs keep their types whatever the recipe says, so that the
 * result can be compared with the float model. */
cal_status cal_rewrite(const cal_plan *plan, bool float_interface, cal_model **out, cal_error *err);
