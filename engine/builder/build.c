#include "engine/builder/build.h"

#include "engine/builder/choices.h"
#include "engine/builder/names.h"
#include "engine/builder/observe.h"
#include "engine/half/half.h"
#include "engine/plan/target_rules.h"
#include "engine/refine/bias.h"
#include "engine/runtime/provider.h"

#include <stdlib.h>
#include <string.h>

cal_builder *cal_builder_create(const cal_inputs *inputs)
{
    cal_builder *builder = cal_alloc(1, sizeof *builder);
    *builder = (cal_builder){.inputs = inputs,
                             .replay.inputs = inputs,
                             .arena = cal_arena_create(),
                             .weights = cal_weight_cache_create(inputs->network)};
    builder->plain = cal_float_model_create(inputs->network, inputs->stats, &builder->replays);
    return builder;
}

void cal_builder_free(cal_builder *builder)
{
    if (!builder)
        return;
    cal_weight_cache_free(builder->weights);
    cal_float_model_free(builder->latest);
    cal_float_model_free(builder->plain);
    CAL_EACH (rescaling, builder->rescalings, CAL_COUNT(builder->rescalings))
        cal_rescaling_free(*rescaling);
    cal_map_clear(&builder->unobserved);
    cal_arena_free(builder->arena);
    cal_stats_list_clear(&builder->replays);
    cal_replay_clear(&builder->replay);
    free(builder);
}

void cal_trial_clear(cal_trial *trial)
{
    cal_plan_free(trial->plan);
    cal_float_model_free(trial->float_model);
    cal_verdict_clear(&trial->verdict);
    *trial = (cal_trial){0};
}

static cal_status place(cal_builder *builder, const cal_float_model *model,
                        const cal_recipe *recipe, cal_plan **out, cal_error *err)
{
    CAL_OWNED(cal_plan) plan = cal_plan_create(recipe, model->network, &model->lookup);
    CAL_TRY(cal_choices_place(builder->inputs, &builder->unobserved, plan, err));
    *out = CAL_TAKE(plan);
    return CAL_OK;
}

cal_status cal_build_placement(cal_builder *builder, const cal_recipe *recipe, cal_plan **out,
                               cal_error *err)
{
    return place(builder, builder->plain, recipe, out, err);
}

/* The recipe that quantizes all that this one could. What is measured for it serves every plan of a
 * search alike, so the recipe that a search ends on gives the same bytes by itself. */
static cal_recipe widest(const cal_recipe *recipe)
{
    cal_recipe all = *recipe;
    all.layers = NULL;
    all.rotate = CAL_NO;
    if (all.calibrated)
        all.form = CAL_FORM_STATIC;
    return all;
}

static size_t rescaling_kind(const cal_recipe *recipe)
{
    return (recipe->smooth_quant == CAL_YES) + 2 * (recipe->equalize == CAL_YES);
}

cal_status cal_builder_rescaling(cal_builder *builder, const cal_recipe *recipe,
                                 const cal_rescaling **out, cal_error *err)
{
    cal_rescaling **kept = &builder->rescalings[rescaling_kind(recipe)];
    if (!*kept) {
        cal_recipe all = widest(recipe);
        /* Neither the replays so far nor the tensors that they missed may change the factors. */
        cal_stats_lookup stored = {.stored = builder->inputs->stats, .plain = &(cal_stats_list){0}};
        CAL_OWNED(cal_plan) plan = cal_plan_create(&all, builder->inputs->network, &stored);
        CAL_TRY(cal_choices_place(builder->inputs, &(cal_map){0}, plan, err));
        CAL_TRY(cal_replay_study(
            &builder->replay, recipe->smooth_quant == CAL_YES ? "smooth_quant" : "equalize", err));
        CAL_TRY(
            cal_rescaling_choose(builder->inputs->context, plan, builder->replay.study, kept, err));
    }
    *out = *kept;
    return CAL_OK;
}

static bool wants_mul(const cal_plan *plan, const cal_layer *layer)
{
    const cal_layer_choice *choice = cal_plan_choice(plan, layer);
    bool gains = choice->calibrated || choice->rounds_input ||
                 (!plan->recipe.calibrated && choice->form != CAL_FORM_FLOAT);
    return cal_choice_or(choice->smooth, gains) == CAL_YES;
}

/* The float model with every site that folds, and each Mul that one of the plan's layers wants.
 * A rotation has factors of its own, so a site with a rotated layer is left out. With no plan the
 * model has them all. The caller owns a share of it. */
static cal_status rescale(cal_builder *builder, const cal_rescaling *rescaling,
                          const cal_plan *plan, cal_float_model **out, cal_error *err)
{
    size_t count = rescaling ? rescaling->count : 0;
    CAL_AUTO bool *applied = cal_alloc(count, sizeof *applied);
    bool any = false;
    for (size_t i = 0; i < count; i++) {
        const cal_site *site = rescaling->items[i].site;
        bool rotated = false;
        CAL_EACH (sink, site->sinks, site->sink_count) {
            applied[i] |= !plan || site->folds || wants_mul(plan, *sink);
            rotated |= plan && cal_plan_choice(plan, *sink)->rotation;
        }
        applied[i] &= !rotated;
        any |= applied[i];
    }
    const cal_float_model *latest = builder->latest;
    if (any &&
        !(latest && latest->rescaling == rescaling && !memcmp(latest->applied, applied, count))) {
        cal_float_model_free(CAL_TAKE(builder->latest));
        CAL_TRY(cal_float_model_rescale(builder->plain, rescaling, applied, &builder->latest, err));
    }
    *out = cal_float_model_share(any ? builder->latest : builder->plain);
    return CAL_OK;
}

/* Taps change the last bits of what they see, so each kind of rescaling is always observed with the
 * same ones. */
static cal_status observe_widest(cal_builder *builder, const cal_recipe *recipe, size_t kind,
                                 cal_error *err)
{
    if (builder->observed[kind])
        return CAL_OK;
    builder->observed[kind] = true;
    cal_recipe all = widest(recipe);
    CAL_OWNED(cal_float_model) model = NULL;
    CAL_OWNED(cal_plan) plan = NULL;
    CAL_TRY(rescale(builder, builder->rescalings[kind], NULL, &model, err));
    CAL_TRY(place(builder, model, &all, &plan, err));
    return cal_observe_missing(builder, model, builder->rescalings[kind], plan, err);
}

static cal_status complete_statistics(cal_builder *builder, const cal_trial *trial, cal_error *err)
{
    cal_plan *plan = trial->plan;
    cal_scales_request request = cal_scales_request_of(plan);
    CAL_SCOPED(cal_watchlist) missing = {0};
    CAL_TRY(cal_scales_missing(&request, &missing, err));
    size_t kind = rescaling_kind(&plan->recipe);
    CAL_EACH (watch, missing.items, missing.count)
        CAL_TRY(observe_widest(builder, &plan->recipe,
                               cal_map_has(&plan->lookup->rescaled, watch->name) ? kind : 0, err));
    CAL_TRY(cal_observe_missing(builder, trial->float_model, builder->rescalings[kind], plan, err));
    return cal_observe_give_up(builder, plan, err);
}

cal_status cal_build_scales(cal_builder *builder, const cal_recipe *recipe, cal_trial *out,
                            cal_error *err)
{
    const cal_rescaling *rescaling = NULL;
    if (rescaling_kind(recipe))
        CAL_TRY(cal_builder_rescaling(builder, recipe, &rescaling, err));
    CAL_TRY(cal_build_placement(builder, recipe, &out->plan, err));
    CAL_TRY(rescale(builder, rescaling, out->plan, &out->float_model, err));
    if (out->float_model->rescaled) {
        cal_plan_free(CAL_TAKE(out->plan));
        CAL_TRY(place(builder, out->float_model, recipe, &out->plan, err));
    }
    CAL_TRY(cal_names_check(out->plan, builder->inputs->prepared->folded, err));
    CAL_TRY(complete_statistics(builder, out, err));
    cal_scales_request request = cal_scales_request_of(out->plan);
    return cal_scales_solve(&request, &out->plan->scales, err);
}

static cal_status correct_biases(cal_builder *builder, cal_plan *plan, cal_error *err)
{
    const cal_context *context = builder->inputs->context;
    if (plan->recipe.bias_correction == CAL_BIAS_FAST)
        cal_bias_correct_fast(plan);
    if (plan->recipe.bias_correction != CAL_BIAS_FULL)
        return CAL_OK;
    CAL_TRY(cal_replay_load(&builder->replay, "bias_correction", err));
    cal_samples samples = cal_samples_slice(&builder->replay.training, 0, CAL_BIAS_BATCHES);
    cal_bias_replay replay = {context, &samples, cal_build_faithful_optimization(context, plan)};
    return cal_bias_correct_fully(plan, &replay, err);
}

/* The field of the recipe for which the layers' inputs have to be studied, or NULL. */
static const char *reason_to_study(const cal_builder *builder, const cal_plan *plan)
{
    const cal_recipe *recipe = &plan->recipe;
    CAL_EACH (choice, plan->choices, plan->network->index->op_count)
        if (choice->rotation)
            return "rotate";
    if (recipe->rounding == CAL_ROUNDING_COMPENSATED || recipe->rounding == CAL_ROUNDING_LEARNED)
        return "rounding";
    return recipe->bias_correction == CAL_BIAS_FAST && !builder->inputs->stats ? "bias_correction"
                                                                               : NULL;
}

cal_status cal_build(cal_builder *builder, const cal_recipe *recipe, bool rounded, cal_trial *out,
                     cal_error *err)
{
    CAL_SCOPED(cal_trial) trial = {0};
    CAL_TRY(cal_build_scales(builder, recipe, &trial, err));
    bool measures = recipe->activations.float16 && builder->inputs->has_samples;
    if (measures)
        CAL_TRY(cal_replay_load(&builder->replay, "float16", err));
    cal_half_prepare(trial.plan, builder->inputs->context,
                     measures ? &builder->replay.samples : NULL);
    cal_weighing weighing = {builder->inputs->context, builder->weights, trial.float_model,
                             .rounded = rounded};
    const char *purpose = rounded ? reason_to_study(builder, trial.plan) : NULL;
    if (purpose) {
        CAL_TRY(cal_replay_study(&builder->replay, purpose, err));
        weighing.study = builder->replay.study;
    }
    if (rounded && recipe->rounding == CAL_ROUNDING_SEQUENTIAL) {
        CAL_TRY(cal_replay_load(&builder->replay, "rounding", err));
        weighing.samples = &builder->replay.training;
    }
    CAL_TRY(cal_weigh(&weighing, trial.plan, err));
    if (rounded) {
        CAL_TRY(cal_target_rules_check(trial.plan, err));
        CAL_TRY(correct_biases(builder, trial.plan, err));
    }
    *out = trial;
    trial = (cal_trial){0};
    return CAL_OK;
}

cal_optimization cal_build_faithful_optimization(const cal_context *context, const cal_plan *plan)
{
    bool for_this_runtime = plan->recipe.target->onnxruntime_cpu || plan->recipe.target->provider;
    return !for_this_runtime ||
                   (context->target_provider->saturates() && cal_plan_can_saturate(plan))
               ? CAL_OPTIMIZE_BASIC
               : CAL_OPTIMIZE_ALL;
}
