#include "engine/search/verify.h"

#include "engine/passes/passes.h"
#include "engine/search/finish.h"

/* A pass changes the last bits of a tensor, and so which way some of its values are rounded. The
 * model then has other noise of about the same power. */
static const double most_noise_ratio = 1.5;
/* Far above what another order of sums leaves in a float model, and below any rounding to bytes. */
static const double float_noise = 1e-6;

typedef struct {
    cal_judge *judge;
    const cal_inputs *inputs; /* for float passes, else NULL */
    const cal_plan *plan;     /* for finishing passes */
    cal_optimization optimization;
    size_t max_batches;
    double noise; /* of the model before the passes */
    cal_map *dropped;
    cal_verdict verdict; /* of the last model that was right */
} verifier;

static void verifier_clear(verifier *self)
{
    cal_verdict_clear(&self->verdict);
}

static void swap(cal_verdict *a, cal_verdict *b)
{
    cal_verdict held = *a;
    *a = *b;
    *b = held;
}

/* Sets *why_not to NULL if the model runs and is as exact as it was before the passes. */
static cal_status score(verifier *self, const cal_model *model, const char **why_not,
                        cal_error *err)
{
    CAL_SCOPED(cal_verdict) verdict = {0};
    cal_status status =
        cal_judge_score(self->judge, model, self->optimization, self->max_batches, &verdict, err);
    if (status != CAL_OK && status != CAL_INVALID)
        return status;
    *why_not = NULL;
    if (status == CAL_INVALID)
        *why_not = "it was dropped, because the runtime could not run its result on the samples";
    else if (!(verdict.noise <= most_noise_ratio * self->noise + float_noise))
        *why_not = "it was dropped, because its result differs on the samples";
    else
        swap(&self->verdict, &verdict);
    return CAL_OK;
}

static cal_status run_passes(const verifier *self, cal_finished *out, cal_error *err)
{
    if (!self->inputs)
        return cal_finish(self->plan, true, self->dropped, out, err);
    out->record = json_array();
    return cal_inputs_simplify(self->inputs, self->dropped, out->record, &out->model, err);
}

static cal_status drop_culprits(verifier *self, const json_t *record, cal_error *err)
{
    const char *name = NULL;
    for (size_t nth = 0; (name = cal_passes_fired(record, nth)); nth++)
        cal_map_put(self->dropped, name, "it is not on trial yet");
    for (size_t nth = 0; (name = cal_passes_fired(record, nth)); nth++) {
        cal_map_put(self->dropped, name, NULL);
        CAL_SCOPED(cal_finished) made = {0};
        const char *why_not = NULL;
        CAL_TRY(run_passes(self, &made, err));
        CAL_TRY(score(self, made.model, &why_not, err));
        cal_map_put(self->dropped, name, (char *)why_not);
    }
    return CAL_OK;
}

cal_status cal_verify_float_passes(const cal_inputs *inputs, cal_judge *judge, cal_map *dropped,
                                   cal_error *err)
{
    CAL_SCOPED(verifier)
    self = {judge, inputs, .optimization = CAL_OPTIMIZE_NONE, .max_batches = 1, .dropped = dropped};
    const char *why_not = NULL;
    if (inputs->simplified)
        CAL_TRY(score(&self, inputs->simplified, &why_not, err));
    if (!why_not)
        return CAL_OK;
    /* A model that sorts or thresholds may differ from itself when the runtime fuses nothing. */
    CAL_TRY(cal_judge_score(judge, inputs->prepared->model, self.optimization, self.max_batches,
                            &self.verdict, err));
    self.noise = self.verdict.noise;
    CAL_TRY(score(&self, inputs->simplified, &why_not, err));
    return why_not ? drop_culprits(&self, inputs->passes, err) : CAL_OK;
}

cal_status cal_verify_finishing_passes(const cal_context *context, cal_judge *judge,
                                       cal_trial *trial, cal_map *dropped, cal_error *err)
{
    CAL_SCOPED(verifier)
    self = {judge, .plan = trial->plan,
            .optimization = cal_build_faithful_optimization(context, trial->plan),
            .noise = trial->verdict.noise, .dropped = dropped};
    CAL_SCOPED(cal_finished) finished = {0};
    const char *why_not = NULL;
    CAL_TRY(run_passes(&self, &finished, err));
    if (cal_passes_fired(finished.record, 0))
        CAL_TRY(score(&self, finished.model, &why_not, err));
    cal_model_free(CAL_TAKE(finished.model));
    if (why_not)
        CAL_TRY(drop_culprits(&self, finished.record, err));
    if (self.verdict.details)
        swap(&trial->verdict, &self.verdict);
    return CAL_OK;
}
