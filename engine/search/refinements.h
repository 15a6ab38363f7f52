/* Settles the refinements that a recipe leaves to `auto`, by trying each on stored samples. */
#pragma once

#include "engine/builder/findings.h"
#include "engine/search/trial.h"

/* Whether the recipe leaves anything that trials could settle. */
bool cal_refinements_are_open(const cal_recipe *asked);

/* The recipe with no refinement that it does not ask for. Full bias correction is too slow to
 * repeat, so the fast one stands in for it until the search has ended. */
cal_recipe cal_refinements_plain(const cal_recipe *asked);

/* Gives the best trial; its plan's recipe has no refinement left open but, perhaps, the method of
 * each tensor, which follows from its statistics. Without a judge it takes the plain choices. */
cal_status cal_refinements_choose(cal_builder *builder, cal_judge *judge, const cal_recipe *asked,
                                  cal_findings *findings, cal_trial *out, cal_error *err);
