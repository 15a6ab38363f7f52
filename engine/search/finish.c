#include "engine/search/finish.h"

#include "engine/passes/passes.h"
#include "engine/rewrite/rewrite.h"

/* A pass changes the last bits of a tensor, and so which way some of its values are rounded. The
 * model then has other noise of about the same power. The floor is float32's own. */
static const double most_noise_ratio = 1.5, noise_floor = 1e-8;

cal_status cal_finish(const cal_plan *plan, bool float_interface, const cal_map *dropped,
                      cal_finished *out, cal_error *err)
{
    out->record = json_array();
    CAL_TRY(cal_rewrite(plan, float_interface, &out->model, &out->witnesses, err));
    return cal_passes_finish(plan, float_interface, dropped, out->model, out->record, err);
}

void cal_finished_clear(cal_finished *finished)
{
    cal_model_free(finished->model);
    json_decref(finished->record);
    *finished = (cal_finished){0};
}

typedef struct {
    const cal_context *context;
    cal_judge *judge;
    const cal_trial *trial;
    cal_map *dropped;
} verifier;

/* Replaces *out if the model runs and is as exact as the trial's. Otherwise *why_not is set. */
static cal_status score(const verifier *self, const cal_model *model, cal_verdict *out,
                        const char **why_not, cal_error *err)
{
    CAL_SCOPED(cal_verdict) verdict = {0};
    cal_optimization optimization =
        cal_build_faithful_optimization(self->context, self->trial->plan);
    cal_status status = cal_judge_score(self->judge, model, optimization, 0, &verdict, err);
    if (status != CAL_OK && status != CAL_INVALID)
        return status;
    *why_not = NULL;
    if (status == CAL_INVALID) {
        *why_not = "it was dropped, because the runtime could not run its result on the samples";
    } else if (!(verdict.noise <= most_noise_ratio * self->trial->verdict.noise + noise_floor)) {
        *why_not = "it was dropped, because its result differs on the samples";
    } else {
        cal_verdict before = *out;
        *out = verdict;
        verdict = before;
    }
    return CAL_OK;
}

/* Lets in one more of the passes that fired at a time. */
static cal_status drop_culprits(const verifier *self, const json_t *record, cal_verdict *out,
                                cal_error *err)
{
    const char *name = NULL;
    for (size_t nth = 0; (name = cal_passes_fired(record, nth)); nth++)
        cal_map_put(self->dropped, name, "it is not on trial yet");
    for (size_t nth = 0; (name = cal_passes_fired(record, nth)); nth++) {
        cal_map_put(self->dropped, name, NULL);
        CAL_SCOPED(cal_finished) finished = {0};
        const char *why_not = NULL;
        CAL_TRY(cal_finish(self->trial->plan, true, self->dropped, &finished, err));
        CAL_TRY(score(self, finished.model, out, &why_not, err));
        cal_map_put(self->dropped, name, (char *)why_not);
    }
    return CAL_OK;
}

cal_status cal_finish_verify(const cal_context *context, cal_judge *judge, cal_trial *trial,
                             cal_map *dropped, cal_error *err)
{
    verifier self = {context, judge, trial, dropped};
    CAL_SCOPED(cal_finished) finished = {0};
    CAL_SCOPED(cal_verdict) verdict = {0};
    const char *why_not = NULL;
    CAL_TRY(cal_finish(trial->plan, true, dropped, &finished, err));
    if (cal_passes_fired(finished.record, 0))
        CAL_TRY(score(&self, finished.model, &verdict, &why_not, err));
    cal_model_free(CAL_TAKE(finished.model));
    if (why_not)
        CAL_TRY(drop_culprits(&self, finished.record, &verdict, err));
    if (verdict.details) {
        cal_verdict before = trial->verdict;
        trial->verdict = verdict;
        verdict = before;
    }
    return CAL_OK;
}
