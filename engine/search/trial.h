/* A recipe, built and scored against the float model. */
#pragma once

#include "engine/builder/build.h"
#include "engine/check/judge.h"

/* Replaces *out, unless it fails. Without a judge it only builds. */
cal_status cal_trial_run(cal_builder *builder, cal_judge *judge, const cal_recipe *recipe,
                         cal_trial *out, cal_error *err);
cal_status cal_plan_score(const cal_context *context, cal_judge *judge, const cal_plan *plan,
                          cal_verdict *out, cal_error *err);
/* Replaces the trial's verdict. */
cal_status cal_trial_score(const cal_context *context, cal_judge *judge, cal_trial *trial,
                           cal_error *err);
cal_status cal_trial_size_bytes(const cal_trial *trial, double *out, cal_error *err);
/* Positive when `after` has less noise. Both must have been scored. */
double cal_trial_gain_db(const cal_trial *before, const cal_trial *after);
void cal_trial_swap(cal_trial *a, cal_trial *b);
