/* Float16 (engine/half/half.h). It follows every pass that matches or adds float32 operators. */
#include "engine/half/half.h"
#include "engine/passes/pass.h"

static const char *refusal(const cal_pass_job *job)
{
    return cal_recipe_has_float16(job->recipe) ? NULL : "the recipe does not ask for it";
}

static cal_status run(cal_editor *self, cal_error *err)
{
    self->rewrites = 1;
    return cal_half_narrow(self->job->plan, self->job->float_interface, self->model, &self->details,
                           err);
}

const cal_pass cal_pass_float16 = {.refusal = refusal, .run = run, .is_in_trials = true};
