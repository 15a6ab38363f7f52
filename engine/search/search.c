#include "engine/search/search.h"

#include "engine/builder/survey.h"
#include "engine/search/objective.h"
#include "engine/search/reach.h"
#include "engine/search/refinements.h"
#include "engine/search/rotated_noise.h"

#include <math.h>

/* Integer kernels have to win by this much, because their prices are known less well than that. */
static const double integer_margin = 1.1;
/* The default gives one percent of size for two of time. */
static const double size_worth = 2;
/* How far the sum of the measured noises may be corrected towards the plan's real noise. */
static const double least_correction = 0.5, most_correction = 20;

void cal_search_clear(cal_search *search)
{
    json_decref(search->accuracy);
    cal_trial_clear(&search->result);
    cal_assignment_clear(&search->chosen);
    cal_menu_free(search->menu);
    cal_plan_free(search->asked);
    cal_workload_clear(&search->workload);
    cal_judge_free(search->judge);
    cal_timing_free(search->timing);
}

cal_price cal_search_base_rates(const cal_menu *menu, const cal_price *total)
{
    /* One who dictates the form wants it for its own sake, as an accelerator does. */
    if (!menu->any_form)
        return (cal_price){.float_share = 1, .bytes = 1e-3 / fmax(total->bytes, 1)};
    return (cal_price){.time_ns = 1 / fmax(total->time_ns, 1),
                       .bytes = size_worth / fmax(total->bytes, 1),
                       .float_share = 1};
}

/* Of all that is no layer's weight. */
static double graph_bytes(const cal_search *search)
{
    const cal_network *network = search->asked->network;
    double weights = 0;
    CAL_EACH (layer, network->layers, network->layer_count)
        if (layer->weight && !(layer->first_tied && layer->first_tied != layer &&
                               layer->first_tied->weight == layer->weight))
            weights += 4 * (double)(layer->rows * layer->columns);
    return fmax((double)cal_model_size_bytes(network->model) - weights, 0);
}

cal_menu *cal_search_first_menu(const cal_search *search, double integer_time)
{
    cal_menu *menu = cal_menu_create(
        &(cal_menu_request){search->asked, search->asked, search->builder->plain, &search->workload,
                            .measured = search->judge != NULL, .integer_time = integer_time});
    menu->fixed.bytes = graph_bytes(search);
    return menu;
}

cal_assignment cal_search_fastest(const cal_menu *menu)
{
    CAL_SCOPED(cal_assignment) first = cal_assign_first(menu);
    cal_price rates = cal_search_base_rates(menu, &first.total);
    /* Bytes still rule out float, but do not tip the choice among eight-bit forms. */
    rates.bytes /= 8;
    return cal_assign(menu, rates);
}

cal_status cal_search_try(const cal_search *search, const cal_assignment *assignment,
                          cal_judge *judge, cal_trial *out, cal_error *err)
{
    CAL_SCOPED(cal_spelled) spelled = {0};
    CAL_TRY(cal_spell(search->builder, search->menu, assignment, &spelled, err));
    return cal_trial_run(search->builder, judge, &spelled.recipe, out, err);
}

void cal_search_accept(cal_search *search, cal_assignment *assignment, cal_trial *trial)
{
    cal_assignment_take(&search->chosen, assignment);
    cal_trial_swap(&search->result, trial);
}

/* Fails early, before any replay, on a recipe that leaves no work. */
static cal_status check_feasible(const cal_plan *plan, cal_error *err)
{
    const cal_network *network = plan->network;
    bool any_dense = false;
    CAL_EACH (layer, network->layers, network->layer_count)
        any_dense |= layer->plain && !layer->is_conv;
    if (plan->recipe.rotate == CAL_YES && !any_dense)
        return cal_fail(err, CAL_INVALID, "invalid_field",
                        "rotate applies to a Gemm or MatMul with a weight, and the model has none");
    CAL_EACH (layer, network->layers, network->layer_count)
        if (cal_plan_quantizes(plan, layer))
            return CAL_OK;
    if (!network->layer_count)
        return cal_fail(
            err, CAL_INVALID, "nothing_to_quantize",
            "the model has no Conv, ConvTranspose, Gemm or MatMul, and no other operator with "
            "weights, so integers would make it neither smaller nor faster");
    const char *reason = cal_plan_choice(plan, network->layers)->reason;
    return cal_fail(err, CAL_INVALID, "nothing_to_quantize",
                    "none of the model's %zu layers can be quantized; '%s' cannot because %s",
                    network->layer_count, network->layers->op->node->name,
                    reason ? reason : cal_form_float.reason);
}

static cal_status open_judge(cal_search *search, cal_error *err)
{
    const cal_inputs *inputs = search->builder->inputs;
    const cal_recipe *asked = &inputs->asked;
    cal_replay *replay = &search->builder->replay;
    if (!inputs->has_samples ||
        !(asked->check || cal_refinements_are_open(asked) || cal_recipe_leaves_forms(asked) ||
          asked->frontier || cal_recipe_has_budget(asked)))
        return CAL_OK;
    CAL_TRY(cal_replay_load(replay, "the check", err));
    if (asked->check)
        search->timing =
            cal_latency_begin(inputs->context, inputs->prepared->model, replay->judged.batches);
    return cal_judge_create(inputs->context, inputs->prepared->model, &replay->judged, NULL,
                            &search->judge, err);
}

/* Stored scales cannot follow a rotation, so open forms start as dynamic. Rounding takes a walk
 * through the model, which is spared if a size budget is going to change the plan. */
static cal_status start_rotated(cal_search *search, cal_error *err)
{
    cal_recipe start = search->asked->recipe;
    start.form = CAL_FORM_DYNAMIC;
    start.calibrated = false;
    if (isfinite(cal_search_max_bytes(search->builder->inputs)))
        return cal_build(search->builder, &start, false, &search->result, err);
    return cal_refinements_choose(search->builder, search->judge, &start, search->findings,
                                  &search->result, err);
}

static cal_status choose_refinements(cal_search *search, cal_error *err)
{
    const cal_recipe *asked = &search->asked->recipe;
    if (asked->rotate == CAL_YES && cal_recipe_leaves_forms(asked))
        return start_rotated(search, err);
    CAL_SCOPED(cal_spelled) start = {0};
    if (asked->form == CAL_FORM_AUTO) {
        CAL_OWNED(cal_menu) menu = cal_search_first_menu(search, search->integer_time);
        CAL_SCOPED(cal_assignment)
        first = asked->calibrated ? cal_search_fastest(menu) : cal_assign_first(menu);
        first.rates = (cal_price){0};
        CAL_TRY(cal_spell(search->builder, menu, &first, &start, err));
        if (first.total.bytes > cal_search_max_bytes(search->builder->inputs))
            cal_search_expect_fewer_bits(search, &start.recipe);
    }
    return cal_refinements_choose(search->builder, search->judge,
                                  asked->form == CAL_FORM_AUTO ? &start.recipe : asked,
                                  search->findings, &search->result, err);
}

/* One who dictates the numbers gets those numbers, and a warning if they are poor. */
static bool may_restore(const cal_recipe *asked)
{
    const cal_qtype *weights = asked->weights.type, *activations = asked->activations.type;
    return !asked->keep_float && !asked->accuracy.dataset && !asked->ranges && !asked->overrides &&
           asked->calibrated && asked->activations.method == CAL_METHOD_AUTO &&
           !(weights && weights->bits < 8) &&
           !(activations && (activations->bits < 8 || activations->is_float));
}

static bool is_rotated(const cal_search *search)
{
    const cal_recipe *start = &search->result.plan->recipe;
    return start->rotate == CAL_YES && !start->calibrated;
}

static bool default_moves(const cal_search *search)
{
    const cal_recipe *asked = &search->asked->recipe;
    return search->judge && !is_rotated(search) &&
           (search->result.verdict.quality_db < CAL_EXACT_DB ||
            json_array_size(search->result.float_model->record)) &&
           (cal_recipe_leaves_forms(asked) ||
            (may_restore(asked) && search->result.verdict.quality_db < CAL_COLLAPSE_DB));
}

static cal_status price_menu(cal_search *search, cal_error *err)
{
    const cal_recipe *asked = &search->asked->recipe;
    cal_trial *start = &search->result;
    bool sized = isfinite(cal_search_max_bytes(search->builder->inputs));
    cal_menu *menu = search->menu = cal_menu_create(
        &(cal_menu_request){search->asked, start->plan, start->float_model, &search->workload,
                            sized || asked->frontier, search->judge != NULL, search->integer_time});
    search->chosen = cal_assign_first(menu);
    bool thorough = asked->frontier || cal_recipe_has_budget(asked);
    search->has_noise = cal_menu_has_choice(menu) && (thorough || default_moves(search));
    if (is_rotated(search) && sized && cal_recipe_leaves_forms(asked)) {
        /* Its weights are not rounded yet, so even a plan with no choice has to be built. */
        search->has_noise = true;
        menu->fixed.bytes = graph_bytes(search) + cal_rotated_bytes(start->plan->network);
        cal_rotated_noise_price(menu);
        cal_assignment_sum(menu, &search->chosen);
        return CAL_OK;
    }
    if (!search->has_noise)
        return CAL_OK;

    CAL_TRY(cal_trial_size_bytes(start, &menu->fixed.bytes, err));
    menu->fixed.bytes -= search->chosen.total.bytes;
    if (is_rotated(search))
        cal_rotated_noise_price(menu);
    else
        CAL_TRY(cal_reach_measure(&(cal_reach_request){search->builder, search->judge, start->plan,
                                                       thorough, start->verdict.noise},
                                  menu, err));
    cal_assignment_sum(menu, &search->chosen);
    if (search->judge && search->chosen.total.noise > 0)
        cal_menu_scale_noise(
            menu, fmin(fmax(start->verdict.noise / search->chosen.total.noise, least_correction),
                       most_correction));
    cal_assignment_sum(menu, &search->chosen);
    return CAL_OK;
}

cal_status cal_search_start(cal_search *search, cal_error *err)
{
    const cal_inputs *inputs = search->builder->inputs;
    CAL_TRY(cal_build_placement(search->builder, &inputs->asked, &search->asked, err));
    CAL_TRY(check_feasible(search->asked, err));
    CAL_TRY(open_judge(search, err));
    CAL_TRY(cal_survey(inputs, &search->builder->replay.samples, &search->workload, err));
    search->integer_time = integer_margin;
    if (inputs->asked.tune)
        CAL_TRY(cal_search_tune(search, err));
    CAL_TRY(choose_refinements(search, err));
    return price_menu(search, err);
}

cal_status cal_search_settle(cal_search *search, cal_error *err)
{
    const cal_inputs *inputs = search->builder->inputs;
    if (isfinite(cal_search_max_bytes(inputs)))
        CAL_TRY(cal_search_size(search, err));
    else if (search->has_noise && default_moves(search))
        CAL_TRY(cal_search_default(search, err));
    else if (cal_recipe_leaves_forms(&inputs->asked) && !is_rotated(search))
        cal_findings_decide(search->findings, "layers", json_array(),
                            "each layer keeps its fastest form, since %s",
                            search->judge ? "there is no noise left to trade it for"
                                          : "there are no samples to measure noise on");
    return inputs->asked.accuracy.dataset ? cal_search_accuracy(search, err) : CAL_OK;
}
