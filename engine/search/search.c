#include "engine/search/search.h"

#include "engine/base/json.h"
#include "engine/builder/choices.h"
#include "engine/builder/survey.h"
#include "engine/search/noise.h"
#include "engine/search/reach.h"
#include "engine/search/reference.h"
#include "engine/search/spell.h"

#include <math.h>

/* Integer kernels have to win by this much, because their prices are known less well than that. */
static const double integer_margin = 1.1;
/* A result with this many times the noise that was measured for it is a surprise, and likewise the
 * noise that was estimated. */
static const double surprising = 2, surprising_estimate = 4;
/* With more noise than this, an estimate is never enough. */
static const double doubtful_noise = 0.008;
/* Where a few samples hold most of the noise of stored ranges, new data usually has more of it than
 * they show: two standard errors more, up to this. */
static const double most_doubt_db = 2;
/* How far the sum of the measured noises may be corrected towards the plan's real noise. */
static const double least_correction = 0.5, most_correction = 20;
/* A job whose samples run in less time than this tries and measures all that it can. */
static const double cheap_time_ns = 0.3e9;
/* What a refinement may cost, in passes over the samples. A cheap pass counts as that time. */
static const double affordable_passes = 2;
static const double least_share_at_stake = 0.1, least_placed_gain = 0.02, least_gain = 0.003;
enum { MOST_ROUNDS = 3, MOST_MISFITS = 6 };

void cal_search_clear(cal_search *search)
{
    json_decref(search->accuracy);
    cal_measures_clear(&search->measures);
    cal_trial_clear(&search->result);
    cal_assignment_clear(&search->chosen);
    cal_menu_free(search->menu);
    cal_trial_clear(&search->priced);
    cal_plan_free(search->asked);
    cal_workload_clear(&search->workload);
    cal_judge_free(search->judge_of_all);
    cal_judge_free(search->judge);
    cal_timing_free(search->timing);
}

double cal_search_max_bytes(const cal_search *search)
{
    const cal_inputs *inputs = search->builder->inputs;
    const cal_recipe *asked = &inputs->asked;
    return fmin(asked->max_bytes ? (double)asked->max_bytes : INFINITY,
                asked->max_ratio > 0
                    ? floor(asked->max_ratio * (double)inputs->prepared->original_bytes)
                    : INFINITY);
}

static bool has_rotatable_layer(const cal_plan *plan)
{
    CAL_EACH (layer, plan->network->layers, plan->network->layer_count)
        if (cal_choices_can_rotate(&plan->recipe, plan->network, layer))
            return true;
    return false;
}

/* Fails early, before any replay, on a recipe that leaves no work. */
static cal_status check_feasible(const cal_plan *plan, cal_error *err)
{
    const cal_network *network = plan->network;
    if (plan->recipe.rotate == CAL_YES && !has_rotatable_layer(plan))
        return cal_fail(err, CAL_INVALID, "invalid_field",
                        "rotate applies to a Gemm or MatMul with a weight, and the model has none");
    CAL_EACH (layer, network->layers, network->layer_count)
        if (cal_plan_quantizes(plan, layer) || cal_recipe_has_float16(&plan->recipe))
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
    return cal_reference_judge(replay, &search->judge, err);
}

/* One who dictates the numbers gets those numbers, and a warning if they are poor. */
static bool may_restore(const cal_recipe *asked)
{
    const cal_qtype *weights = asked->weights.type, *activations = asked->activations.type;
    return !asked->accuracy.dataset && !asked->ranges && !asked->overrides && asked->calibrated &&
           asked->activations.method == CAL_METHOD_AUTO && !(weights && weights->bits < 8) &&
           !(activations && (activations->bits < 8 || activations->is_float));
}

static cal_status create_menu(cal_search *search, const cal_plan *plan, cal_float_model *model,
                              cal_menu **out, cal_error *err)
{
    cal_replay *replay = &search->builder->replay;
    const cal_recipe *asked = &search->asked->recipe;
    bool rotates = cal_inputs_may_rotate(search->builder->inputs);
    bool searches = cal_recipe_leaves_forms(asked) || may_restore(asked) || asked->frontier ||
                    cal_recipe_has_budget(asked) || asked->rounding == CAL_ROUNDING_AUTO;
    if ((search->judge && searches) || (rotates && has_rotatable_layer(plan)))
        CAL_TRY(cal_replay_study(replay, "rotate", err));
    *out = cal_menu_create(&(cal_menu_request){.asked = search->asked,
                                               .plan = plan,
                                               .float_model = model,
                                               .workload = &search->workload,
                                               .study = replay->study,
                                               .generates = search->builder->inputs->generates,
                                               .rotates = rotates,
                                               .measured = search->judge != NULL,
                                               .integer_time = search->integer_time});
    if (plan == search->asked)
        (*out)->recipe = cal_search_unrefined(search, &(*out)->recipe);
    (*out)->walks_few_bits =
        search->is_large && search->judge && asked->rounding == CAL_ROUNDING_AUTO;
    cal_noise_estimate(*out);
    return CAL_OK;
}

/* Of all that is no layer's weight. */
static double graph_bytes(const cal_network *network)
{
    double weights = 0;
    CAL_EACH (layer, network->layers, network->layer_count)
        if (layer->weight && !(layer->first_tied && layer->first_tied != layer &&
                               layer->first_tied->weight == layer->weight))
            weights += 4 * (double)(layer->rows * layer->columns);
    return fmax((double)cal_model_size_bytes(network->model) - weights, 0);
}

static bool is_cheap(const cal_search *search, const cal_menu *menu)
{
    return menu->float_time_ns * (double)search->builder->replay.samples.count < cheap_time_ns;
}

/* A range from the fits can cost any amount of noise, and only a measurement would show it. A job
 * that is not cheap does without such ranges if they gain next to no time. */
static void drop_idle_ranges(const cal_search *search, cal_menu *menu, cal_price rates,
                             cal_assignment *assignment)
{
    if (is_cheap(search, menu))
        return;
    CAL_EACH (unit, menu->units, menu->unit_count)
        CAL_EACH (option, unit->options, unit->option_count)
            option->withdrawn |= option->placed && !(unit->study && unit->study->bases);
    CAL_SCOPED(cal_assignment) without = cal_assign(menu, rates);
    if (without.total.time_ns < (1 + least_placed_gain) * assignment->total.time_ns)
        cal_assignment_copy(menu, assignment, &without);
}

/* Only what the samples have shown of a dense layer's input is a reason to leave its fastest form
 * yet. A recipe that does not leave the forms open only has its rotations to choose. */
cal_status cal_search_first(cal_search *search, cal_menu **menu, cal_assignment *out,
                            cal_error *err)
{
    CAL_TRY(create_menu(search, search->asked, search->builder->plain, menu, err));
    cal_menu *own = *menu;
    own->fixed.bytes = graph_bytes(search->asked->network);
    bool open = cal_recipe_leaves_forms(&search->asked->recipe);
    CAL_EACH (unit, own->units, own->unit_count) {
        bool studied = unit->study && unit->study->bases;
        own->fixed.noise += studied ? 0 : unit->options->price.noise;
        CAL_EACH (option, unit->options, unit->option_count) {
            option->price.noise *= studied;
            option->withdrawn |=
                !open && (option->form != unit->options->form ||
                          option->weights.type != unit->options->weights.type ||
                          option->weights.group_size > unit->options->weights.group_size);
        }
    }
    own->narrow_weights = !open;
    cal_menu_sum(own);
    /* Bytes still rule out float, but do not tip the choice among eight-bit forms. */
    cal_price rates = {.time_ns = 1 / fmax(own->first.time_ns, 1),
                       .bytes =
                           cal_objective_open.bytes / (open ? 8 : 1) / fmax(own->first.bytes, 1),
                       .float_share = 1};
    *out = cal_assign_first(own);
    for (int round = 0; round < MOST_ROUNDS; round++) {
        rates.noise = cal_noise_worth(out->total.noise);
        cal_assignment_clear(out);
        *out = cal_assign(own, rates);
    }
    if (open)
        drop_idle_ranges(search, own, rates, out);
    return CAL_OK;
}

bool cal_search_stakes_much_on_ranges(const cal_search *search)
{
    const cal_plan *plan = search->result.plan;
    double all = 0, placed = 0;
    CAL_EACH (layer, plan->network->layers, plan->network->layer_count) {
        double own = layer->kind->multiply_adds(layer, &search->workload);
        all += own;
        placed += cal_plan_choice(plan, layer)->calibrated ? own : 0;
    }
    return is_cheap(search, search->menu) ||
           (placed > least_share_at_stake * all && !search->is_large);
}

bool cal_search_affords(const cal_search *search, double runs)
{
    double pass = fmax((double)search->builder->replay.samples.count,
                       cheap_time_ns / fmax(search->menu->float_time_ns, 1));
    return !search->is_large && runs <= affordable_passes * pass;
}

static void scale_to_result(cal_search *search, double least, double most)
{
    cal_assignment_sum(search->menu, &search->chosen);
    double priced = search->chosen.total.noise;
    if (search->judge && priced > 0)
        cal_menu_scale_noise(search->menu,
                             fmin(fmax(search->result.verdict.noise / priced, least), most));
    cal_assignment_sum(search->menu, &search->chosen);
}

cal_status cal_search_measure_noise(cal_search *search, bool thorough, cal_error *err)
{
    cal_reach_request request = {search->builder, search->judge, search->priced.plan, thorough,
                                 search->result.verdict.noise};
    CAL_TRY(cal_reach_measure(&request, search->menu, err));
    search->may_gain = true;
    search->is_thorough = thorough;
    scale_to_result(search, least_correction, most_correction);
    return CAL_OK;
}

/* Whether step 4 has anything to do without a size budget. */
static bool default_moves(const cal_search *search)
{
    const cal_recipe *asked = &search->asked->recipe;
    double quality_db = search->result.verdict.quality_db;
    if (!search->judge || !cal_recipe_leaves_forms(asked))
        return search->judge && may_restore(asked) && quality_db < CAL_COLLAPSE_DB;
    return quality_db < CAL_EXACT_DB || search->result.float_model->rescaled;
}

/* Gives the search the menu of its result. */
static cal_status price_result(cal_search *search, cal_error *err)
{
    cal_assignment_clear(&search->chosen);
    cal_menu_free(CAL_TAKE(search->menu));
    cal_trial_clear(&search->priced);
    CAL_TRY(cal_build_scales(search->builder, &search->result.plan->recipe, &search->priced, err));
    CAL_TRY(
        create_menu(search, search->priced.plan, search->priced.float_model, &search->menu, err));
    cal_menu *menu = search->menu;
    search->byte_cap = cal_search_max_bytes(search);
    if (cal_search_stakes_much_on_ranges(search))
        menu->doubt =
            pow(10, fmin(2 * search->result.verdict.sampling_error_db, most_doubt_db) / 10);
    menu->narrow_weights = isfinite(search->byte_cap);
    CAL_TRY(cal_trial_size_bytes(&search->result, &menu->fixed.bytes, err));
    menu->fixed.bytes -= menu->first.bytes;
    cal_menu_sum(menu);
    search->chosen = cal_assign_first(menu);
    return CAL_OK;
}

cal_status cal_search_open(cal_search *search, cal_error *err)
{
    CAL_TRY(
        cal_build_placement(search->builder, &search->builder->inputs->asked, &search->asked, err));
    CAL_TRY(check_feasible(search->asked, err));
    return open_judge(search, err);
}

cal_status cal_search_start(cal_search *search, cal_error *err)
{
    const cal_inputs *inputs = search->builder->inputs;
    CAL_TRY(cal_survey(inputs, &search->builder->replay.samples, &search->workload, err));
    search->is_large = cal_survey_is_large(inputs);
    search->integer_time = integer_margin;
    if (inputs->asked.tune)
        CAL_TRY(cal_search_tune(search, err));

    cal_progress(inputs->context, "quantizing", 0, 1);
    CAL_TRY(cal_search_first(search, &search->menu, &search->chosen, err));
    CAL_TRY(cal_search_try_assignment(search, &search->chosen, (cal_demands){0}, &(cal_showing){0},
                                      err));
    CAL_TRY(cal_search_refine(search, CAL_BEFORE_FORMS, err));
    CAL_TRY(price_result(search, err));

    bool budgeted = cal_recipe_has_budget(&inputs->asked);
    double noise = pow(10, -search->result.verdict.quality_db / 10);
    bool surprised = noise > fmin(surprising_estimate * search->chosen.total.noise, doubtful_noise);
    search->may_gain = noise > surprising * search->chosen.total.noise;
    bool worth_it =
        surprised || cal_search_stakes_much_on_ranges(search) || (budgeted && !search->is_large);
    if (search->judge && worth_it && (budgeted || default_moves(search)))
        return cal_search_measure_noise(search, budgeted && !search->is_large, err);
    scale_to_result(search, 0, INFINITY);
    return CAL_OK;
}

static cal_status refuse_size(const cal_search *search, double bytes, cal_error *err)
{
    double float_bytes = (double)search->builder->inputs->prepared->original_bytes;
    return cal_fail(
        err, CAL_INVALID, "size_not_met",
        "size allows %.0f bytes, but the smallest model that this recipe can give has %.0f, which "
        "is a max_ratio of %.3f; allow that, or leave more of the recipe open",
        cal_search_max_bytes(search), bytes, ceil(1000 * bytes / float_bytes) / 1000);
}

/* Step 4. While the result does not stand, any trial that fits replaces it. The menu only estimates
 * the bytes of the graph, so a trial that does not fit lowers the cap on them. */
static cal_status choose(cal_search *search, const cal_objective *objective, bool stands,
                         cal_error *err)
{
    cal_menu *menu = search->menu;
    cal_demands demands = {.most_bytes = cal_search_max_bytes(search)};
    for (int round = 0, misfits = 0; round < MOST_ROUNDS;) {
        CAL_SCOPED(cal_assignment) next = cal_choose(objective, menu, search->byte_cap);
        cal_price now = search->chosen.total;
        now.noise = search->judge ? search->result.verdict.noise : now.noise;
        double least = cal_badness(objective, menu, now);
        if (stands && (cal_assignments_agree(menu, &next, &search->chosen) ||
                       cal_badness(objective, menu, next.total) > least - least_gain))
            break;
        demands.most_noise_ratio =
            stands ? cal_noise_at_badness(objective, menu, next.total, least) / now.noise : 0;
        cal_progress(search->builder->inputs->context, "trying other forms", (size_t)round,
                     MOST_ROUNDS);
        cal_showing showing;
        CAL_TRY(cal_search_try_assignment(search, &next, demands, &showing, err));
        if (showing.bytes > demands.most_bytes) {
            if (next.total.bytes > search->byte_cap || ++misfits > MOST_MISFITS)
                return stands ? CAL_OK : refuse_size(search, showing.bytes, err);
            search->byte_cap =
                misfits < MOST_MISFITS
                    ? next.total.bytes - misfits * (showing.bytes - demands.most_bytes)
                    : 0;
            continue;
        }
        stands = true;
        round++;
        /* If what is left is much louder than was thought, noise is worth more than it was given.
         */
        double surprise = showing.noise / fmax(next.total.noise, 1e-12);
        if (surprise < surprising || search->is_large ||
            search->result.verdict.quality_db >= CAL_EXACT_DB)
            break;
        cal_menu_scale_noise(menu, surprise);
    }
    return CAL_OK;
}

static void explain(const cal_search *search, double before_db)
{
    const cal_menu *menu = search->menu;
    CAL_SCOPED(cal_assignment) first = cal_assign_first(menu);
    json_t *changed = cal_spell_changes(menu, &first, &search->chosen);
    size_t count = json_array_size(changed);
    double after_db = search->result.verdict.quality_db;
    if (!search->judge)
        cal_findings_decide(search->findings, "layers", changed,
                            "there are no samples to measure noise on");
    else if (!count)
        cal_findings_decide(search->findings, "layers", changed,
                            "the outputs' SQNR is %.1f dB, and no other form gains enough",
                            after_db);
    else
        cal_findings_decide(
            search->findings, "layers", changed,
            "other forms for %zu layers took the outputs' SQNR from %.1f to %.1f dB", count,
            before_db, after_db);
    if (count && search->judge && !menu->any_form && before_db < CAL_COLLAPSE_DB)
        cal_warn(search->findings->warnings, "layers_restored",
                 "%zu of the layers did not get the form that the recipe asks for, which took the "
                 "outputs' SQNR from %.1f to %.1f dB; the report's decisions name them",
                 count, before_db, after_db);
}

cal_status cal_search_settle(cal_search *search, bool anew, cal_error *err)
{
    const cal_recipe *asked = &search->asked->recipe;
    double max_bytes = cal_search_max_bytes(search), before_db = search->result.verdict.quality_db;
    const cal_objective *objective = isfinite(max_bytes)      ? &cal_objective_sized
                                     : search->menu->any_form ? &cal_objective_open
                                                              : &cal_objective_dictated;
    bool moves = anew || isfinite(max_bytes) || (search->may_gain && default_moves(search));
    if (moves)
        CAL_TRY(choose(search, objective, !anew && search->chosen.total.bytes <= max_bytes, err));
    if (!anew && (moves || cal_recipe_leaves_forms(asked)))
        explain(search, before_db);
    if (!anew)
        CAL_TRY(cal_search_refine(search, CAL_AFTER_FORMS, err));
    search->menu->recipe.bias_correction = search->result.plan->recipe.bias_correction;
    scale_to_result(search, 0, INFINITY);
    if (asked->min_speedup > 0)
        CAL_TRY(cal_search_meet_speed(search, err));
    return asked->accuracy.dataset ? cal_search_meet_accuracy(search, err) : CAL_OK;
}
