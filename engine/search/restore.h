/* Returns layers to float: the guilty ones after a collapse, or the fewest that meet a budget.
 * Both replace *best with the trial that they settle on, whose recipe has them in keep_float. */
#pragma once

#include "engine/search/trial.h"

/* `costs` is cal_cost_measure()'s. */
cal_status cal_restore_after_collapse(cal_workshop *shop, cal_judge *judge, const json_t *costs,
                                      cal_trial *best, cal_error *err);

/* *outcome is for the report, and has `met`. When the budget cannot be met with any layer
 * quantized, *best stays as it is. If it is replaced, its verdict is on the budget's data set. */
cal_status cal_restore_for_budget(cal_workshop *shop, cal_trial *best, json_t **outcome,
                                  cal_error *err);
