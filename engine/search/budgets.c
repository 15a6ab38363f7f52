/* The goals that prices cannot vouch for, so that trials have to find their rung of the ladder. */
#include "engine/base/json.h"
#include "engine/search/search.h"
#include "engine/search/spell.h"

#include <math.h>

/* What the trials of a bisection showed at best, whether or not they met their demands. */
typedef struct {
    bool met;
    double speedup, drop;
} best_showing;

/* Makes the result the last rung that meets the demands or, with `first`, the first. The search
 * starts at the rung nearest to the result, and takes steps that double until it has to turn. */
static cal_status bisect(cal_search *search, const cal_ladder *ladder, cal_demands demands,
                         bool first, best_showing *best, cal_error *err)
{
    size_t low = 0, high = ladder->count, next = 0;
    while (next + 1 < high && ladder->rungs[next].total.noise > search->chosen.total.noise)
        next++;
    for (size_t stride = 1; low < high; stride *= 2) {
        cal_progress(search->builder->inputs->context, "meeting the budget",
                     ladder->count - (high - low), ladder->count);
        cal_showing showing;
        CAL_TRY(cal_search_try_assignment(search, &ladder->rungs[next], demands, &showing, err));
        best->met |= showing.kept;
        best->speedup = fmax(best->speedup, showing.speedup);
        if (showing.bytes <= demands.most_bytes)
            best->drop = fmin(best->drop, showing.drop);
        bool upwards = showing.kept != first;
        low = upwards ? next + 1 : low;
        high = upwards ? high : next;
        size_t middle = (low + high) / 2;
        next = upwards ? CAL_MIN(next + 2 * stride, middle)
                       : CAL_MAX(next - CAL_MIN(2 * stride, next), middle);
    }
    return CAL_OK;
}

cal_status cal_search_meet_speed(cal_search *search, cal_error *err)
{
    cal_demands demands = {.most_bytes = cal_search_max_bytes(search),
                           .least_speedup = search->asked->recipe.min_speedup};
    /* Bytes still rule out float, but must not cost any time. */
    cal_objective rates = cal_objective_open;
    rates.bytes /= 8;
    CAL_SCOPED(cal_ladder) ladder = cal_ladder_create(&rates, search->menu, search->byte_cap);
    best_showing best = {0};
    CAL_TRY(bisect(search, &ladder, demands, false, &best, err));
    if (!best.met)
        return cal_fail(err, CAL_INVALID, "speed_not_met",
                        "speed asks for %.2f times float's speed, but the fastest model that this "
                        "recipe can give ran at %.2f on this machine; allow that, or leave more of "
                        "the recipe open",
                        demands.least_speedup, floor(100 * best.speedup) / 100);
    cal_findings_decide(
        search->findings, "speed",
        json_incref(json_object_get(search->measures.latency, "speedup")),
        "of %zu plans from the fastest to the most exact, this is the last that ran "
        "fast enough on this machine",
        ladder.count);
    return CAL_OK;
}

/* Where no model of the wanted size is accurate enough, the one that is shows what size it takes.
 */
static cal_status climb(cal_search *search, cal_demands demands, json_t *outcome, cal_error *err)
{
    const cal_menu *menu = search->menu;
    cal_objective rates = menu->any_form ? cal_objective_open : cal_objective_dictated;
    rates.least_noise = 0;
    CAL_SCOPED(cal_assignment) start = {0};
    cal_assignment_copy(menu, &start, &search->chosen);
    best_showing best = {.drop = INFINITY};
    CAL_SCOPED(cal_ladder) fitting = cal_ladder_create(&rates, menu, search->byte_cap);
    CAL_TRY(bisect(search, &fitting, demands, true, &best, err));
    double max_bytes = demands.most_bytes, bytes = 0;
    if (!best.met && isfinite(max_bytes)) {
        CAL_SCOPED(cal_ladder) any = cal_ladder_create(&rates, menu, INFINITY);
        demands.most_bytes = INFINITY;
        CAL_TRY(bisect(search, &any, demands, true, &best, err));
        CAL_TRY(cal_trial_size_bytes(&search->result, &bytes, err));
    }
    if (!best.met) {
        json_object_set_new(outcome, "least_drop", cal_json_number(best.drop));
    } else if (bytes > max_bytes) {
        json_object_set_new(outcome, "needed_bytes", json_integer((json_int_t)bytes));
    } else {
        json_object_update(outcome, search->measures.on_budget.details);
        json_object_set_new(outcome, "met", json_true());
        json_object_set_new(outcome, "restored", cal_spell_changes(menu, &start, &search->chosen));
    }
    return CAL_OK;
}

cal_status cal_search_meet_accuracy(cal_search *search, cal_error *err)
{
    const cal_inputs *inputs = search->builder->inputs;
    const cal_accuracy *asked = &inputs->asked.accuracy;
    CAL_SCOPED(cal_samples) samples = {0};
    CAL_TRY(cal_replay_load_accuracy(inputs, search->findings->warnings, &samples, err));
    CAL_OWNED(cal_judge) judge = NULL;
    CAL_TRY(cal_judge_create(inputs->context, inputs->prepared->model, &samples, &asked->metric,
                             &judge, err));
    CAL_SCOPED(cal_verdict) before = {0};
    CAL_TRY(cal_search_score(search, judge, search->result.plan, NULL, &before, err));
    CAL_TRY(cal_verdict_check_labels(&before, asked->max_drop, err));
    bool met = before.drop <= asked->max_drop + 1e-12;
    json_decref(search->accuracy);
    search->accuracy = json_pack("{s:b, s:f, s:o, s:[]}", "met", met, "max_drop", asked->max_drop,
                                 "drop_before", cal_json_number(before.drop), "restored");
    json_object_update_missing(search->accuracy, before.details);
    /* Under a speed budget the result is the most accurate that is fast enough. */
    if (met || inputs->asked.min_speedup > 0)
        return CAL_OK;
    return climb(search, (cal_demands){cal_search_max_bytes(search), .budget = judge},
                 search->accuracy, err);
}

/* `tune` trusts this machine's clock over the table: it prices integer kernels higher and lower,
 * and times the plans that come of that. The table's own price comes first, and the last leaves no
 * layer in integers. Another plan has to be 3% faster, since timings differ from run to run. */
cal_status cal_search_tune(cal_search *search, cal_error *err)
{
    static const double factors[] = {1, 0.4, 0.65, 1.5, 1000};
    json_auto_t *tried = json_array();
    double usual = search->integer_time, by_table = 0, best = 0, chosen = 1;
    for (size_t i = 0; i < CAL_COUNT(factors); i++) {
        cal_progress(search->builder->inputs->context, "timing forms", i, CAL_COUNT(factors));
        CAL_OWNED(cal_menu) menu = NULL;
        CAL_SCOPED(cal_assignment) first = {0};
        CAL_SCOPED(cal_spelled) spelled = {0};
        search->integer_time = usual * factors[i];
        CAL_TRY(cal_search_first(search, &menu, &first, err));
        CAL_TRY(cal_spell(search->builder, menu, &first, &spelled, err));
        bool known = false;
        for (size_t earlier = 0; earlier < json_array_size(tried); earlier++)
            known |= json_equal(json_array_get(tried, earlier), spelled.recipe.layers);
        if (known)
            continue;
        json_array_append(tried, spelled.recipe.layers);
        cal_showing showing;
        CAL_TRY(cal_search_try(search, &spelled.recipe,
                               (cal_demands){.least_speedup = fmax(1.03 * best, 1e-9)}, &showing,
                               err));
        by_table = i ? by_table : showing.speedup;
        best = showing.kept ? showing.speedup : best;
        chosen = showing.kept ? factors[i] : chosen;
    }
    search->integer_time = usual * chosen;
    cal_findings_decide(search->findings, "tune", json_real(chosen),
                        "of %zu plans timed here, the fastest ran at %.2f times float's speed, and "
                        "the table's at %.2f",
                        json_array_size(tried), best, by_table);
    return CAL_OK;
}
