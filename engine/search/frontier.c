/* The trade-offs around a result: the best model at each of several sizes, and at several speeds.
 * Each is built and scored, since prices that are right about a plan's neighbours can be 20 dB off
 * about a distant one. A large job cannot afford that, and lists only the neighbours. */
#include "engine/base/json.h"
#include "engine/base/text.h"
#include "engine/search/search.h"
#include "engine/search/spell.h"

#include <math.h>

enum { SIZES = 5, SPEEDS = 3 };
static const double largest_share = 0.6; /* of the float model's size */
/* A point has to beat each other one by one of these. */
static const double least_gain_db = 0.2, least_speed_ratio = 1.03;
static const double farthest_estimate_db = 4;

static double number_at(const json_t *point, const char *key)
{
    return json_number_value(json_object_get(point, key));
}

static double decibels(double noise)
{
    return -10 * log10(fmax(noise, 1e-12));
}

/* The table's error is in the time that integers save. If the result has none, its gain comes of
 * the graph's passes, which all points share. */
static double estimate_speedup(const cal_search *search, const cal_price *own, double measured)
{
    if (search->menu->recipe.target->provider) /* its kernels have no prices */
        return NAN;
    double speedup = search->menu->float_time_ns / own->time_ns,
           known = search->menu->float_time_ns / search->chosen.total.time_ns;
    double share = fabs(log(known)) > 0.05 ? log(speedup) / log(known) : 1;
    return measured > 0 ? speedup * pow(measured / known, fmin(fmax(share, 0), 1)) : speedup;
}

static cal_status measure_point(cal_search *search, const cal_recipe *recipe, double *bytes,
                                double *sqnr_db, cal_error *err)
{
    CAL_SCOPED(cal_trial) trial = {0};
    CAL_SCOPED(cal_verdict) on_all_samples = {0};
    const cal_verdict *verdict = NULL;
    CAL_TRY(cal_build(search->builder, recipe, true, &trial, err));
    CAL_TRY(cal_search_score(search, search->judge, trial.plan, NULL, &trial.verdict, err));
    CAL_TRY(cal_search_verdict(search, &trial, &on_all_samples, &verdict, err));
    *sqnr_db = verdict->sqnr_db;
    return cal_trial_size_bytes(&trial, bytes, err);
}

static bool is_covered_by(const json_t *point, const json_t *other)
{
    return number_at(point, "size_bytes") >= 0.99 * number_at(other, "size_bytes") &&
           number_at(point, "speedup") <= least_speed_ratio * number_at(other, "speedup") &&
           number_at(point, "sqnr_db") < number_at(other, "sqnr_db") + least_gain_db;
}

/* Keeps the points in the order of their accuracy, and drops those that another one covers. */
static void insert(json_t *points, json_t *point, const json_t *result)
{
    for (size_t i = 0; i < json_array_size(points); i++)
        if (is_covered_by(point, json_array_get(points, i)))
            return;
    size_t place = 0;
    for (size_t i = json_array_size(points); i-- > 0;) {
        const json_t *other = json_array_get(points, i);
        if (other != result && is_covered_by(other, point))
            json_array_remove(points, i);
        else
            place += number_at(other, "sqnr_db") < number_at(point, "sqnr_db");
    }
    json_array_insert(points, place, point);
}

static cal_status add_point(cal_search *search, const cal_assignment *assignment,
                            const json_t *result, json_t *points, cal_error *err)
{
    const cal_price *own = &assignment->total, *known = &search->chosen.total;
    double gain_db = decibels(own->noise) - decibels(known->noise);
    double bytes = number_at(result, "size_bytes") + own->bytes - known->bytes,
           sqnr_db = number_at(result, "sqnr_db") + gain_db;
    bool measures = search->judge && !search->is_large;
    if (cal_assignments_agree(search->menu, assignment, &search->chosen) ||
        (!measures && fabs(gain_db) > farthest_estimate_db))
        return CAL_OK;
    CAL_SCOPED(cal_spelled) spelled = {0};
    CAL_TRY(cal_spell(search->builder, search->menu, assignment, &spelled, err));
    if (measures)
        CAL_TRY(measure_point(search, &spelled.recipe, &bytes, &sqnr_db, err));
    json_t *recipe = cal_recipe_json(&spelled.recipe);
    for (const char *const *key = CAL_NAMES("size", "speed", "accuracy", "require"); *key; key++)
        json_object_del(recipe, *key);
    json_auto_t *point =
        json_pack("{s:I, s:o, s:o, s:b, s:o}", "size_bytes", (json_int_t)bytes, "speedup",
                  cal_json_number(estimate_speedup(search, own, number_at(result, "speedup"))),
                  "sqnr_db", cal_json_number(sqnr_db), "estimated", true, "recipe", recipe);
    insert(points, point, result);
    return CAL_OK;
}

/* What was not measured of the result is estimated like the rest. */
static void complete(const cal_search *search, json_t *result)
{
    bool has_speedup = json_is_number(json_object_get(result, "speedup")),
         has_sqnr = json_is_number(json_object_get(result, "sqnr_db"));
    if (!has_speedup)
        json_object_set_new(result, "speedup",
                            cal_json_number(estimate_speedup(search, &search->chosen.total, 0)));
    if (!has_sqnr)
        json_object_set_new(result, "sqnr_db",
                            cal_json_number(decibels(search->chosen.total.noise)));
    json_object_set_new(
        result, "estimated",
        json_boolean((!has_speedup && !search->menu->recipe.target->provider) || !has_sqnr));
}

cal_status cal_search_frontier(cal_search *search, json_t *measured, json_t **out, cal_error *err)
{
    cal_menu *menu = search->menu;
    const cal_context *context = search->builder->inputs->context;
    if (search->judge && !search->is_large && !search->is_thorough)
        CAL_TRY(cal_search_measure_noise(search, true, err));
    complete(search, measured);
    json_auto_t *points = json_pack("[O]", measured);

    menu->narrow_weights = false;
    CAL_SCOPED(cal_ladder) speeds = cal_ladder_create(&cal_objective_open, menu, INFINITY);
    for (size_t nth = 0; nth < CAL_MIN(SPEEDS, speeds.count); nth++) {
        cal_progress(context, "drawing the frontier", nth, SPEEDS + SIZES);
        size_t rung = nth * speeds.count / CAL_MIN(SPEEDS, speeds.count);
        CAL_TRY(add_point(search, &speeds.rungs[rung], measured, points, err));
    }

    menu->narrow_weights = true;
    CAL_SCOPED(cal_assignment) last = cal_choose(&cal_objective_sized, menu, 0);
    CAL_TRY(add_point(search, &last, measured, points, err));
    double least = last.total.bytes, eight_bits = fmax(menu->first.bytes, least);
    double most = largest_share * (double)cal_model_size_bytes(menu->float_model->network->model);
    for (size_t nth = 1; nth < SIZES; nth++) {
        cal_progress(context, "drawing the frontier", SPEEDS + nth, SPEEDS + SIZES);
        double cap = nth + 1 < SIZES ? least * pow(eight_bits / least, (double)nth / (SIZES - 1))
                                     : fmax(most, 1.5 * eight_bits);
        CAL_SCOPED(cal_assignment) next = cal_choose(&cal_objective_sized, menu, cap);
        if (!cal_assignments_agree(menu, &next, &last))
            CAL_TRY(add_point(search, &next, measured, points, err));
        cal_assignment_copy(menu, &last, &next);
    }
    *out = json_incref(points);
    return CAL_OK;
}
