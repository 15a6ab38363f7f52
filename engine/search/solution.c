#include "engine/search/solution.h"

#include "engine/base/json.h"
#include "engine/check/latency.h"
#include "engine/refine/walk.h"
#include "engine/search/confirm.h"

#include <math.h>
#include <stdlib.h>

enum { MOST_ROUNDS = 3 };
static const double most_sampling_error_db = 1;
/* A more exact model has little error to make up for, and would not repay the time. */
static const double sequential_below_db = 25;

void cal_solution_clear(cal_solution *solution)
{
    cal_model_free(solution->model);
    json_decref(solution->passes);
    cal_map_clear(&solution->dropped);
    free(solution->kernels);
    json_decref(solution->check);
    cal_search_clear(&solution->search);
}

/* Sequential rounding depends on the whole plan, so it is tried once, when the forms are settled.
 * An accuracy budget has been met with the weights as they are. */
static cal_status try_sequential(cal_search *search, cal_error *err)
{
    const cal_inputs *inputs = search->builder->inputs;
    cal_recipe recipe = search->result.plan->recipe;
    if (inputs->asked.rounding != CAL_ROUNDING_AUTO || inputs->asked.accuracy.dataset ||
        !search->judge || search->result.verdict.quality_db > sequential_below_db ||
        !cal_walk_follows_errors(search->result.plan))
        return CAL_OK;
    recipe.rounding = CAL_ROUNDING_SEQUENTIAL;
    CAL_SCOPED(cal_trial) trial = {0};
    CAL_TRY(cal_trial_run(search->builder, search->judge, &recipe, &trial, err));
    double gain_db = cal_trial_gain_db(&search->result, &trial), bytes = 0;
    if (isfinite(cal_search_max_bytes(inputs)))
        CAL_TRY(cal_trial_size_bytes(&trial, &bytes, err));
    if (gain_db > 0 && bytes <= cal_search_max_bytes(inputs))
        cal_trial_swap(&search->result, &trial);
    cal_findings_decide(search->findings, "rounding",
                        json_string(cal_rounding_names[search->result.plan->recipe.rounding]),
                        "sequential rounding changed the outputs' SQNR by %+.2f dB", gain_db);
    return CAL_OK;
}

static cal_status write_model(cal_solution *solution, cal_error *err)
{
    cal_search *search = &solution->search;
    const cal_inputs *inputs = search->builder->inputs;
    CAL_TRY(try_sequential(search, err));
    if (inputs->asked.bias_correction == CAL_BIAS_FULL) {
        cal_recipe last = search->result.plan->recipe;
        last.bias_correction = CAL_BIAS_FULL;
        CAL_TRY(cal_trial_run(search->builder, search->judge, &last, &search->result, err));
    }
    if (search->judge)
        CAL_TRY(cal_finish_verify(inputs->context, search->judge, &search->result,
                                  &solution->dropped, err));
    CAL_SCOPED(cal_finished) finished = {0};
    CAL_TRY(cal_finish(search->result.plan, false, &solution->dropped, &finished, err));
    CAL_TRY(cal_confirm_kernels(inputs->context, search->result.plan, &finished,
                                search->judge != NULL, &solution->kernels, err));
    solution->model = CAL_TAKE(finished.model);
    json_decref(solution->passes);
    solution->passes = json_copy(inputs->passes);
    json_array_extend(solution->passes, finished.record);
    return CAL_OK;
}

/* Takes off the menu each chosen option that did not get its kernel, and says whether any did not.
 */
static bool withdraw_unconfirmed(cal_solution *solution)
{
    cal_search *search = &solution->search;
    const cal_plan *plan = search->result.plan;
    bool any = false;
    for (size_t i = 0; search->menu->any_form && i < search->menu->unit_count; i++) {
        cal_unit *unit = &search->menu->units[i];
        const cal_layer *layer =
            unit->layer ? cal_network_counterpart(plan->network, unit->layer) : NULL;
        if (!layer || unit->option_count < 2 || solution->kernels[layer->id] ||
            !cal_form_spec_of(cal_plan_choice(plan, layer)->form)->promises_kernel)
            continue;
        CAL_EACH (option, unit->options, unit->option_count)
            option->withdrawn |= option->form == search->chosen.picks[i]->form;
        any = true;
    }
    return any;
}

static cal_status choose_again(cal_solution *solution, cal_error *err)
{
    cal_search *search = &solution->search;
    const cal_recipe *asked = &search->asked->recipe;
    cal_model_free(CAL_TAKE(solution->model));
    free(CAL_TAKE(solution->kernels));
    cal_price rates = search->chosen.rates;
    if (rates.bytes == 0)
        rates = cal_search_base_rates(search->menu, &search->chosen.total);
    CAL_SCOPED(cal_assignment) next = cal_assign(search->menu, rates);
    CAL_SCOPED(cal_trial) trial = {0};
    CAL_TRY(cal_search_try(search, &next, search->judge, &trial, err));
    cal_search_accept(search, &next, &trial);
    return cal_recipe_has_budget(asked) ? cal_search_settle(search, err) : CAL_OK;
}

/* The refinements were fitted to the other samples, which flatters the model a little. But where a
 * few samples hold most of the noise, as in a detector, the judged ones alone mislead far more. A
 * model with state has been judged on its whole sequence already. */
static cal_status judge_more_if_unsure(const cal_search *search, const cal_model *model,
                                       cal_optimization optimization, cal_verdict *out,
                                       cal_error *err)
{
    const cal_inputs *inputs = search->builder->inputs;
    const cal_replay *replay = &search->builder->replay;
    if (search->result.verdict.sampling_error_db <= most_sampling_error_db ||
        replay->judged.count == replay->samples.count || replay->judged.batches->sequence)
        return CAL_OK;
    CAL_OWNED(cal_judge) judge = NULL;
    CAL_TRY(cal_judge_create(inputs->context, inputs->prepared->model, &replay->samples, NULL,
                             &judge, err));
    return cal_judge_score(judge, model, optimization, 0, out, err);
}

static cal_status check(cal_solution *solution, cal_error *err)
{
    cal_search *search = &solution->search;
    const cal_inputs *inputs = search->builder->inputs;
    const cal_plan *plan = search->result.plan;
    json_t *warnings = search->findings->warnings;
    cal_progress(inputs->context, "checking", 0, 1);
    CAL_SCOPED(cal_finished) finished = {0};
    CAL_TRY(cal_finish(plan, true, &solution->dropped, &finished, err));
    const cal_model *comparable = finished.model;
    cal_optimization optimization = cal_build_faithful_optimization(inputs->context, plan);
    CAL_SCOPED(cal_verdict) wider = {0};
    CAL_TRY(judge_more_if_unsure(search, comparable, optimization, &wider, err));
    const cal_verdict *verdict = wider.details ? &wider : &search->result.verdict;
    json_t *latency =
        cal_latency_compare(inputs->context, inputs->prepared->model, comparable, optimization,
                            search->builder->replay.judged.batches, search->timing, warnings);
    solution->check =
        json_pack("{s:f, s:o, s:s}", "median_sqnr_db", verdict->median_sqnr_db, "latency", latency,
                  "provider", inputs->context->target_provider->name);
    json_object_update_missing(solution->check, verdict->details);
    cal_verdict_warn(verdict, warnings);
    if (plan->recipe.target->onnxruntime_cpu && optimization != CAL_OPTIMIZE_ALL)
        cal_warn(warnings, "saturates_here",
                 "this processor has no VNNI, so its integer kernels can overflow on this model, "
                 "and the check went round them; use the target cpu to run it here");
    return CAL_OK;
}

cal_status cal_solve(cal_builder *builder, cal_findings *findings, cal_solution *out,
                     cal_error *err)
{
    const cal_recipe *asked = &builder->inputs->asked;
    cal_search *search = &out->search;
    *search = (cal_search){.builder = builder, .findings = findings};
    CAL_TRY(cal_search_start(search, err));
    CAL_TRY(cal_search_settle(search, err));
    CAL_TRY(write_model(out, err));
    for (int round = 1; round < MOST_ROUNDS && withdraw_unconfirmed(out); round++) {
        CAL_TRY(choose_again(out, err));
        CAL_TRY(write_model(out, err));
    }

    const cal_recipe *used = &search->result.plan->recipe;
    const cal_rescaling *rescaling = NULL;
    if (asked->smooth_quant == CAL_YES || asked->equalize == CAL_YES)
        CAL_TRY(cal_builder_rescaling(builder, used, &rescaling, err));
    if (rescaling && !rescaling->count)
        cal_warn(findings->warnings, "nothing_rescaled",
                 "no layer's input promised a gain from rescaling, so none was rescaled; give "
                 "smooth_quant an alpha to smooth regardless");
    if (asked->check && !search->judge)
        cal_warn(
            findings->warnings, "not_checked",
            "there are no stored samples, so the model was not checked; evaluate it before use");
    return asked->check && search->judge ? check(out, err) : CAL_OK;
}
