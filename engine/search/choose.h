/* Settles what a recipe leaves to `auto`, by trying each refinement on stored samples. */
#pragma once

#include "engine/search/trial.h"

/* Whether the recipe leaves anything that trials could settle. */
bool cal_choose_has_trials(const cal_recipe *asked);

/* Gives the best trial; its plan's recipe has nothing left open but, perhaps, the method of each
 * tensor, which follows from its statistics. Without a judge it takes the plain choices. */
cal_status cal_choose(cal_workshop *shop, cal_judge *judge, cal_trial *out, cal_error *err);
