/* The one procedure that builds a recipe, measures it and keeps it or not. */
#include "engine/half/half.h"
#include "engine/passes/passes.h"
#include "engine/rewrite/rewrite.h"
#include "engine/search/search.h"
#include "engine/search/spell.h"

#include <math.h>

/* Over these standard errors, a few samples hold so much of the noise that the judged ones say too
 * little: for the report, and for a demand on all samples. */
static const double most_sampling_error_db = 1, most_even_error_db = 0.3;

void cal_measures_clear(cal_measures *measures)
{
    free(measures->noises.items);
    cal_verdict_clear(&measures->on_all_samples);
    cal_verdict_clear(&measures->on_budget);
    json_decref(measures->latency);
}

/* The model as a user would get it, but for the types of its inputs and outputs. */
static cal_status write_comparable(const cal_plan *plan, bool finished, cal_model **out,
                                   cal_error *err)
{
    CAL_TRY(cal_rewrite(plan, true, out, NULL, err));
    return finished ? cal_passes_finish(plan, true, NULL, *out, NULL, err)
                    : cal_half_narrow(plan, true, *out, NULL, err);
}

cal_status cal_trial_size_bytes(const cal_trial *trial, double *out, cal_error *err)
{
    CAL_OWNED(cal_model) model = NULL;
    CAL_TRY(cal_rewrite(trial->plan, false, &model, NULL, err));
    CAL_TRY(cal_passes_finish(trial->plan, false, NULL, model, NULL, err));
    *out = (double)cal_model_size_bytes(model);
    return CAL_OK;
}

cal_status cal_search_score(const cal_search *search, cal_judge *judge, const cal_plan *plan,
                            cal_race *race, cal_verdict *out, cal_error *err)
{
    CAL_OWNED(cal_model) model = NULL;
    CAL_TRY(write_comparable(plan, false, &model, err));
    return cal_judge_race(judge, model,
                          cal_build_faithful_optimization(search->builder->inputs->context, plan),
                          race, out, err);
}

static cal_status score_on_all(cal_search *search, const cal_plan *plan, cal_verdict *out,
                               cal_error *err)
{
    const cal_inputs *inputs = search->builder->inputs;
    if (!search->judge_of_all)
        CAL_TRY(cal_judge_create(inputs->context, inputs->prepared->model,
                                 &search->builder->replay.samples, NULL, &search->judge_of_all,
                                 err));
    return out->details ? CAL_OK
                        : cal_search_score(search, search->judge_of_all, plan, NULL, out, err);
}

/* A model with state has been judged on its whole sequence already, and a large job cannot afford
 * more. */
static bool has_more_samples(const cal_search *search)
{
    const cal_replay *replay = &search->builder->replay;
    return !search->is_large && replay->judged.count < replay->samples.count &&
           !replay->judged.batches->sequence;
}

/* The refinements were fitted to the other samples, which flatters the model a little. But an
 * unsure verdict misleads far more. */
cal_status cal_search_verdict(cal_search *search, const cal_trial *trial,
                              cal_verdict *on_all_samples, const cal_verdict **out, cal_error *err)
{
    bool unsure =
        trial->verdict.sampling_error_db > most_sampling_error_db && has_more_samples(search);
    *out = unsure ? on_all_samples : &trial->verdict;
    return unsure ? score_on_all(search, trial->plan, on_all_samples, err) : CAL_OK;
}

typedef struct {
    cal_search *search;
    cal_demands demands;
    cal_trial trial;
    cal_measures measures;
    cal_showing *showing; /* it is `kept` until it misses a demand */
} contest;

static void contest_clear(contest *self)
{
    cal_trial_clear(&self->trial);
    cal_measures_clear(&self->measures);
}

static cal_status weigh(contest *self, cal_error *err)
{
    CAL_TRY(cal_trial_size_bytes(&self->trial, &self->showing->bytes, err));
    self->showing->kept = self->showing->bytes <= self->demands.most_bytes;
    return CAL_OK;
}

static cal_status clock_it(contest *self, cal_error *err)
{
    const cal_builder *builder = self->search->builder;
    const cal_inputs *inputs = builder->inputs;
    CAL_OWNED(cal_model) model = NULL;
    CAL_TRY(write_comparable(self->trial.plan, true, &model, err));
    self->measures.latency =
        cal_latency_compare(inputs->context, inputs->prepared->model, model,
                            cal_build_faithful_optimization(inputs->context, self->trial.plan),
                            builder->replay.judged.batches, NULL, NULL);
    self->showing->speedup = json_number_value(json_object_get(self->measures.latency, "speedup"));
    self->showing->kept = self->showing->speedup >= self->demands.least_speedup;
    return CAL_OK;
}

static cal_status score_on_budget(contest *self, cal_error *err)
{
    cal_verdict *verdict = &self->measures.on_budget;
    CAL_TRY(
        cal_search_score(self->search, self->demands.budget, self->trial.plan, NULL, verdict, err));
    self->showing->drop = verdict->drop;
    self->showing->kept = verdict->drop <= self->trial.plan->recipe.accuracy.max_drop + 1e-12;
    return CAL_OK;
}

static cal_status compare_noise(contest *self, cal_error *err)
{
    cal_search *search = self->search;
    cal_showing *showing = self->showing;
    double most = self->demands.most_noise_ratio;
    cal_race race = {most > 0 ? &search->measures.noises : NULL, most,
                     .own = &self->measures.noises};
    CAL_TRY(cal_search_score(search, search->judge, self->trial.plan, &race, &self->trial.verdict,
                             err));
    double before = search->result.verdict.noise;
    showing->noise = race.lost_by > 0 ? before * race.lost_by : self->trial.verdict.noise;
    double ratio = showing->noise / before;
    double error_db =
        fmax(self->trial.verdict.sampling_error_db, search->result.verdict.sampling_error_db);
    /* All samples can overturn a narrow loss as well as a win. */
    bool may_win = !(race.lost_by > 0) && ratio <= most * pow(10, 2 * error_db / 10);
    if (may_win && self->demands.on_all_samples && error_db > most_even_error_db &&
        has_more_samples(search)) {
        cal_verdict *own = &self->measures.on_all_samples,
                    *rival = &search->measures.on_all_samples;
        CAL_TRY(score_on_all(search, search->result.plan, rival, err));
        CAL_TRY(score_on_all(search, self->trial.plan, own, err));
        ratio = own->noise / rival->noise;
    }
    showing->gain_db = -10 * log10(ratio);
    showing->kept = !(most > 0) || ratio <= most;
    return CAL_OK;
}

cal_status cal_search_try(cal_search *search, const cal_recipe *recipe, cal_demands demands,
                          cal_showing *out, cal_error *err)
{
    *out = (cal_showing){.kept = true};
    CAL_SCOPED(contest) self = {search, demands, .showing = out};
    CAL_TRY(cal_build(search->builder, recipe, true, &self.trial, err));
    if (demands.most_bytes > 0 && isfinite(demands.most_bytes))
        CAL_TRY(weigh(&self, err));
    if (out->kept && demands.least_speedup > 0)
        CAL_TRY(clock_it(&self, err));
    if (out->kept && demands.budget)
        CAL_TRY(score_on_budget(&self, err));
    if (out->kept && search->judge)
        CAL_TRY(compare_noise(&self, err));
    if (!out->kept)
        return CAL_OK;
    contest before = {.trial = search->result, .measures = search->measures};
    search->result = self.trial;
    search->measures = self.measures;
    self = before;
    return CAL_OK;
}

cal_status cal_search_try_assignment(cal_search *search, const cal_assignment *assignment,
                                     cal_demands demands, cal_showing *out, cal_error *err)
{
    CAL_SCOPED(cal_spelled) spelled = {0};
    CAL_TRY(cal_spell(search->builder, search->menu, assignment, &spelled, err));
    CAL_TRY(cal_search_try(search, &spelled.recipe, demands, out, err));
    if (out->kept)
        cal_assignment_copy(search->menu, &search->chosen, assignment);
    return CAL_OK;
}
