#include "engine/search/solution.h"

#include "engine/base/json.h"
#include "engine/base/text.h"
#include "engine/passes/passes.h"
#include "engine/report/genai.h"
#include "engine/search/confirm.h"
#include "engine/search/verify.h"

#include <stdlib.h>

enum { MOST_ROUNDS = 3 };
static const double most_correction_loss_db = 1;

void cal_solution_free(cal_solution *solution)
{
    if (!solution)
        return;
    cal_model_free(solution->model);
    json_decref(solution->passes);
    json_decref(solution->genai_config);
    cal_map_clear(&solution->dropped);
    free(solution->kernels);
    json_decref(solution->check);
    cal_search_clear(&solution->search);
    cal_builder_free(solution->builder);
    cal_inputs_free(solution->inputs);
    cal_findings_clear(&solution->findings);
    free(solution);
}

static cal_status write_model(cal_solution *solution, cal_error *err)
{
    cal_search *search = &solution->search;
    const cal_inputs *inputs = search->builder->inputs;
    cal_model_free(CAL_TAKE(solution->model));
    free(CAL_TAKE(solution->kernels));
    if (inputs->asked.bias_correction == CAL_BIAS_FULL) {
        cal_recipe last = search->result.plan->recipe;
        last.bias_correction = CAL_BIAS_FULL;
        cal_showing showing;
        CAL_TRY(cal_search_try(search, &last, (cal_demands){0}, &showing, err));
        if (showing.gain_db < -most_correction_loss_db)
            cal_warn(search->findings->warnings, "correction_hurts",
                     "full bias correction cost the outputs %.1f dB of SQNR beside the fast one; "
                     "leave bias_correction out",
                     -showing.gain_db);
    }
    if (search->judge)
        CAL_TRY(cal_verify_finishing_passes(inputs->context, search->judge, &search->result,
                                            &solution->dropped, err));
    CAL_SCOPED(cal_finished) finished = {0};
    CAL_TRY(cal_finish(search->result.plan, false, &solution->dropped, &finished, err));
    CAL_TRY(cal_confirm_kernels(inputs->context, search->result.plan, &finished,
                                search->judge != NULL, &solution->kernels, err));
    solution->model = CAL_TAKE(finished.model);
    json_decref(solution->passes);
    solution->passes = json_copy(inputs->passes);
    json_array_extend(solution->passes, finished.record);
    json_decref(CAL_TAKE(solution->genai_config));
    return inputs->asked.target->genai
               ? cal_genai_config(inputs->context, solution->model, solution->passes,
                                  &solution->genai_config, err)
               : CAL_OK;
}

/* Takes off the menu each chosen option that did not get its kernel, and says whether any did not.
 */
static bool withdraw_unconfirmed(cal_solution *solution)
{
    cal_search *search = &solution->search;
    const cal_plan *plan = search->result.plan;
    bool any = false, confirms = search->menu->any_form && !plan->recipe.target->provider;
    for (size_t i = 0; confirms && i < search->menu->unit_count; i++) {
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
    const cal_verdict *verdict = NULL;
    CAL_TRY(cal_search_verdict(search, &search->result, &search->measures.on_all_samples, &verdict,
                               err));
    /* A speed budget has timed this very model, and another timing might contradict it. */
    json_t *latency = search->measures.latency && !solution->dropped.count
                          ? json_incref(search->measures.latency)
                          : cal_latency_compare(
                                inputs->context, inputs->prepared->model, comparable, optimization,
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

static cal_status solve(cal_solution *out, cal_error *err)
{
    cal_builder *builder = out->builder;
    cal_findings *findings = &out->findings;
    const cal_recipe *asked = &builder->inputs->asked;
    cal_search *search = &out->search;
    CAL_TRY(cal_search_start(search, err));
    CAL_TRY(cal_search_settle(search, false, err));
    CAL_TRY(write_model(out, err));
    for (int round = 1; round < MOST_ROUNDS && withdraw_unconfirmed(out); round++) {
        CAL_TRY(cal_search_settle(search, true, err));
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

/* Some recipes can be met only if finishing passes take the model. Trying those on the float model
 * shows that before the search has cost anything. */
static cal_status rehearse(const cal_inputs *inputs, cal_error *err)
{
    const cal_recipe *recipe = &inputs->asked;
    if (recipe->logits != CAL_LOGITS_LAST && !recipe->target->genai)
        return CAL_OK;
    CAL_OWNED(cal_plan) plan = cal_plan_create(recipe, inputs->network, NULL);
    CAL_OWNED(cal_model) model = cal_model_clone(inputs->network->model);
    json_auto_t *record = json_array(), *config = NULL;
    CAL_TRY(cal_passes_finish(plan, false, NULL, model, record, err));
    return recipe->target->genai ? cal_genai_config(inputs->context, model, record, &config, err)
                                 : CAL_OK;
}

/* Loads the job without the passes in `dropped`, and adds those float passes that it finds wrong.
 */
static cal_status start(cal_context *context, const json_t *request, cal_map *dropped,
                        cal_solution *self, cal_error *err)
{
    self->findings = cal_findings_create();
    CAL_TRY(cal_inputs_load(context, request, true, dropped, &self->findings, &self->inputs, err));
    if (!self->inputs->prepared)
        return cal_fail(err, CAL_CONFLICT, "model_required",
                        "this calibration has no model to quantize; create one with a model, and "
                        "give it these ranges in its recipe");
    CAL_TRY(rehearse(self->inputs, err));
    self->builder = cal_builder_create(self->inputs);
    self->search = (cal_search){.builder = self->builder, .findings = &self->findings};
    CAL_TRY(cal_search_open(&self->search, err));
    return self->search.judge && !dropped->count
               ? cal_verify_float_passes(self->inputs, self->search.judge, dropped, err)
               : CAL_OK;
}

static cal_status restart(cal_context *context, const json_t *request, cal_map *dropped,
                          cal_solution **self, cal_error *err)
{
    cal_solution_free(*self);
    *self = cal_alloc(1, sizeof **self);
    return start(context, request, dropped, *self, err);
}

/* The prices may not suit this processor, so a speed is refused only after `tune` has missed it. */
static bool tuning_may_help(const cal_recipe *asked, const cal_error *err)
{
    return cal_equal(err->code, "speed_not_met") && !asked->tune && cal_recipe_leaves_forms(asked);
}

cal_status cal_solve(cal_context *context, const json_t *request, cal_solution **out,
                     cal_error *err)
{
    CAL_OWNED(cal_solution) self = cal_alloc(1, sizeof *self);
    CAL_SCOPED(cal_map) dropped = {0};
    CAL_TRY(start(context, request, &dropped, self, err));
    if (dropped.count)
        CAL_TRY(restart(context, request, &dropped, &self, err));
    cal_status status = solve(self, err);
    if (status != CAL_OK && tuning_may_help(&self->inputs->asked, err)) {
        CAL_TRY(restart(context, request, &dropped, &self, err));
        self->inputs->asked.tune = true;
        status = solve(self, err);
    }
    if (status == CAL_OK)
        *out = CAL_TAKE(self);
    return status;
}
