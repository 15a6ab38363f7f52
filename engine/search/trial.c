#include "engine/search/trial.h"

#include "engine/passes/passes.h"
#include "engine/rewrite/rewrite.h"

#include <math.h>

cal_status cal_plan_score(const cal_context *context, cal_judge *judge, const cal_plan *plan,
                          cal_verdict *out, cal_error *err)
{
    CAL_OWNED(cal_model) model = NULL;
    CAL_TRY(cal_rewrite(plan, true, &model, NULL, err));
    return cal_judge_score(judge, model, cal_build_faithful_optimization(context, plan), 0, out,
                           err);
}

cal_status cal_trial_score(const cal_context *context, cal_judge *judge, cal_trial *trial,
                           cal_error *err)
{
    cal_verdict_clear(&trial->verdict);
    trial->verdict = (cal_verdict){0};
    return cal_plan_score(context, judge, trial->plan, &trial->verdict, err);
}

cal_status cal_trial_run(cal_builder *builder, cal_judge *judge, const cal_recipe *recipe,
                         cal_trial *out, cal_error *err)
{
    CAL_SCOPED(cal_trial) trial = {0};
    CAL_TRY(cal_build(builder, recipe, true, &trial, err));
    if (judge)
        CAL_TRY(cal_trial_score(builder->inputs->context, judge, &trial, err));
    cal_trial_swap(out, &trial);
    return CAL_OK;
}

cal_status cal_trial_size_bytes(const cal_trial *trial, double *out, cal_error *err)
{
    CAL_OWNED(cal_model) model = NULL;
    CAL_TRY(cal_rewrite(trial->plan, false, &model, NULL, err));
    CAL_TRY(cal_passes_finish(trial->plan, false, NULL, model, NULL, err));
    *out = (double)cal_model_size_bytes(model);
    return CAL_OK;
}

double cal_trial_gain_db(const cal_trial *before, const cal_trial *after)
{
    return 10 * log10(before->verdict.noise / after->verdict.noise);
}

void cal_trial_swap(cal_trial *a, cal_trial *b)
{
    cal_trial held = *a;
    *a = *b;
    *b = held;
}
