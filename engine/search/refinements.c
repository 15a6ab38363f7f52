/* The refinements that a recipe leaves to `auto`. Each is one trial on the result so far. */
#include "engine/base/json.h"
#include "engine/base/text.h"
#include "engine/builder/survey.h"
#include "engine/refine/bias.h"
#include "engine/refine/walk.h"
#include "engine/search/search.h"

#include <math.h>

/* A more exact model has little error to make up for, and would not repay a walk or a full
 * correction of its biases. */
static const double sequential_below_db = 25, full_correction_below_db = 35;

/* The collapse of a few layers hides what rescaling does for all the others, and the judged samples
 * show less than new ones what a walk does for few bits. Each is then kept unless it loses this
 * much, and a walk unless it loses a standard error more. */
static const double hidden_by_collapse_db = 1.5, hidden_of_walk_db = 0.4;

static bool method_is_open(const cal_recipe *asked)
{
    return asked->calibrated && asked->activations.method == CAL_METHOD_AUTO &&
           asked->activations.per_channel != CAL_YES && !asked->ranges;
}

static bool has_collapsed(const cal_search *search)
{
    return search->result.verdict.quality_db < CAL_COLLAPSE_DB;
}

bool cal_refinements_are_open(const cal_recipe *recipe)
{
    return method_is_open(recipe) || recipe->rounding == CAL_ROUNDING_AUTO ||
           recipe->bias_correction == CAL_BIAS_AUTO;
}

/* Compensated rounding is not tried: it gains on nearly every model, and a trial in which it seems
 * to lose is decided by chance. Full bias correction is too slow to repeat, so the fast one stands
 * in for it until the search has ended. */
cal_recipe cal_search_unrefined(const cal_search *search, const cal_recipe *recipe)
{
    cal_recipe plain = *recipe;
    plain.smooth_quant = cal_choice_or(plain.smooth_quant, false);
    plain.equalize = cal_choice_or(plain.equalize, false);
    if (plain.rounding == CAL_ROUNDING_AUTO)
        plain.rounding = search->judge && cal_survey_holds_products(search->builder->inputs)
                             ? CAL_ROUNDING_COMPENSATED
                             : CAL_ROUNDING_NEAREST;
    if (plain.bias_correction != CAL_BIAS_FAST)
        plain.bias_correction =
            plain.bias_correction == CAL_BIAS_FULL ? CAL_BIAS_FAST : CAL_BIAS_NONE;
    if (search->judge && method_is_open(recipe))
        plain.activations.method = CAL_METHOD_MINMAX;
    return plain;
}

/* Each of these edits the result's recipe and returns NULL, or returns why there is nothing to try.
 * `dictated` says that the user has made the choice, so that there is nothing to report either. */
static const char dictated[] = "";

static const char *unless_ranges_matter(const cal_search *search)
{
    bool any = false;
    const cal_plan *plan = search->result.plan;
    CAL_EACH (quantizer, plan->scales->quantizers, plan->network->index->value_count)
        any |= *quantizer != NULL;
    if (!any)
        return "no activation has a range from the fits";
    return cal_search_stakes_much_on_ranges(search)
               ? NULL
               : "few of the multiply-adds have ranges from the fits";
}

static const char *leave_operators(const cal_search *search, cal_recipe *recipe)
{
    const char *given = cal_json_string_at(recipe->source, "elementwise");
    if (recipe->elementwise != CAL_ELEMENTWISE_WHOLE_GRAPH || !search->judge ||
        !has_collapsed(search) || cal_equal(given, cal_elementwise_names[recipe->elementwise]))
        return dictated;
    recipe->elementwise = CAL_ELEMENTWISE_CONVOLUTIONAL;
    return NULL;
}

/* Rescaling changes what the tensors hold. One who names a method, a range or a tensor's settings
 * means the model's own tensors, so then it has to be asked for. */
static const char *rescale(const cal_search *search, cal_recipe *recipe)
{
    const cal_recipe *asked = &search->asked->recipe;
    if (asked->smooth_quant != CAL_OPEN && asked->equalize != CAL_OPEN)
        return dictated;
    if (!method_is_open(asked) || asked->overrides)
        return "the recipe sets how the model's own activations are quantized";
    if (search->chosen.total.bytes > cal_search_max_bytes(search))
        return "it moves error into the weights, and the size budget takes bits from those";
    recipe->smooth_quant = cal_choice_or(asked->smooth_quant, true);
    recipe->equalize = cal_choice_or(asked->equalize, true);
    return cal_search_stakes_much_on_ranges(search) ? NULL : unless_ranges_matter(search);
}

static const char *estimate_methods(const cal_search *search, cal_recipe *recipe)
{
    recipe->activations.method = CAL_METHOD_AUTO;
    return method_is_open(&search->asked->recipe) ? unless_ranges_matter(search) : dictated;
}

static const char *average_extremes(const cal_search *search, cal_recipe *recipe)
{
    bool hopeless = estimate_methods(search, recipe) || !search->judge || !has_collapsed(search);
    recipe->activations.method = CAL_METHOD_MEAN_MINMAX;
    return hopeless ? dictated : NULL;
}

/* A budget of speed or accuracy goes on to other plans, each of which would pay again. */
static bool is_last_plan(const cal_recipe *asked)
{
    return !asked->accuracy.dataset && !(asked->min_speedup > 0);
}

/* Full correction runs the model up to each layer. Only rounded activations can repay that. */
static const char *correct_biases(const cal_search *search, cal_recipe *recipe)
{
    const cal_recipe *asked = &search->asked->recipe;
    if (asked->bias_correction != CAL_BIAS_AUTO)
        return dictated;
    size_t runs = search->result.plan->network->layer_count *
                  CAL_MIN(search->builder->replay.training.count, (size_t)CAL_BIAS_BATCHES) / 2;
    bool fully = search->result.verdict.quality_db < full_correction_below_db &&
                 is_last_plan(asked) && cal_search_affords(search, (double)runs) &&
                 !unless_ranges_matter(search);
    recipe->bias_correction = fully ? CAL_BIAS_FULL : CAL_BIAS_FAST;
    return cal_search_stakes_much_on_ranges(search) || has_collapsed(search)
               ? NULL
               : "it seldom gains in such a model, and a trial would take long";
}

static const char *round_in_sequence(const cal_search *search, cal_recipe *recipe)
{
    const cal_recipe *asked = &search->asked->recipe;
    recipe->rounding = CAL_ROUNDING_SEQUENTIAL;
    if (asked->rounding != CAL_ROUNDING_AUTO)
        return dictated;
    if (search->is_large)
        return "a trial of so many weights would take long, so it follows from their bits";
    bool promising = cal_assignment_has_few_bits(search->menu, &search->chosen) ||
                     (search->result.verdict.quality_db < sequential_below_db &&
                      cal_walk_follows_errors(search->result.plan));
    return promising && is_last_plan(asked)
               ? NULL
               : "compensated rounding gains on nearly every model, and a walk would add little";
}

/* The judged samples are among those that set the fits' ranges, so they never show the clipping of
 * new data. A choice that risks more of it has to gain more than the others do. Whether the model
 * minds clipping shows only for its rarer inputs, so a method has to gain on all samples. */
static const struct refinement {
    cal_refinement_stage stage;
    const char *field, *other_field;
    const char *(*propose)(const cal_search *search, cal_recipe *recipe);
    const char *name; /* for the report */
    double least_gain_db;
    bool on_all_samples;
} refinements[] = {
    {CAL_BEFORE_FORMS, "elementwise", NULL, leave_operators,
     "leaving in float the operators between the layers", 10, false},
    {CAL_BEFORE_FORMS, "smooth_quant", "equalize", rescale,
     "rescaling the sites that promised a gain", 0.3, false},
    {CAL_BEFORE_FORMS, "method", NULL, estimate_methods,
     "giving each tensor the method of least estimated error, rather than minmax,", 0.3, true},
    {CAL_BEFORE_FORMS, "method", NULL, average_extremes,
     "mean_minmax, which a few stray samples move least,", 6, false},
    {CAL_AFTER_FORMS, "bias_correction", NULL, correct_biases, "correcting the biases", 0.05,
     false},
    {CAL_AFTER_FORMS, "rounding", NULL, round_in_sequence, "sequential rounding", 0, false},
};

/* The standard deviation of the difference between two equally good models' SQNR: with few output
 * values, such as two logits for each of a dozen samples, it is large. */
static double chance_db(const cal_search *search, const struct refinement *it)
{
    const cal_replay *replay = &search->builder->replay;
    double more =
        it->on_all_samples ? (double)replay->samples.count / (double)replay->judged.count : 1;
    return 10 / M_LN10 * 2 / sqrt(more * (double)search->result.verdict.values + 1);
}

static void decide(const cal_search *search, const char *field, const char *reason)
{
    if (!field || json_is_boolean(json_object_get(search->asked->recipe.source, field)))
        return;
    json_auto_t *recipe = cal_recipe_json(&search->result.plan->recipe);
    json_t *choice = json_object_get(recipe, field);
    cal_findings_decide(search->findings, field,
                        choice ? json_incref(choice) : json_string("per tensor"), "%s", reason);
}

static cal_status try_refinement(cal_search *search, const struct refinement *it, char **reason,
                                 cal_error *err)
{
    cal_recipe recipe = search->result.plan->recipe;
    const char *untried = it->propose(search, &recipe);
    double quality_db = search->result.verdict.quality_db;
    if (untried == dictated)
        return CAL_OK;
    if (!search->judge)
        untried = "there are no samples to try it on";
    else if (!untried && quality_db >= CAL_EXACT_DB)
        untried = "the SQNR is over 50 dB already";
    const cal_rescaling *rescaling = NULL;
    if (!untried && it->propose == rescale)
        CAL_TRY(cal_builder_rescaling(search->builder, &recipe, &rescaling, err));
    if (rescaling && !rescaling->count)
        untried = "no site promised a gain";
    if (untried) {
        *reason = cal_strdup(untried);
        return CAL_OK;
    }
    cal_progress(search->builder->inputs->context, "trying refinements", (size_t)(it - refinements),
                 CAL_COUNT(refinements));
    double least_db = it->least_gain_db + chance_db(search, it);
    if (it->propose == rescale && has_collapsed(search))
        least_db = -hidden_by_collapse_db;
    if (it->propose == round_in_sequence &&
        cal_assignment_has_few_bits(search->menu, &search->chosen))
        least_db = -hidden_of_walk_db - search->result.verdict.sampling_error_db;
    cal_demands demands = {.most_bytes =
                               it->stage == CAL_AFTER_FORMS ? cal_search_max_bytes(search) : 0,
                           .most_noise_ratio = pow(10, -least_db / 10),
                           .on_all_samples = it->on_all_samples};
    cal_showing showing;
    CAL_TRY(cal_search_try(search, &recipe, demands, &showing, err));
    *reason =
        showing.bytes > demands.most_bytes
            ? cal_format("%s would not fit the size budget", it->name)
            : cal_format("%s changed the outputs' SQNR by %+.2f dB", it->name, showing.gain_db);
    return CAL_OK;
}

cal_status cal_search_refine(cal_search *search, cal_refinement_stage stage, cal_error *err)
{
    CAL_EACH (it, refinements, CAL_COUNT(refinements)) {
        CAL_AUTO char *reason = NULL;
        if (it->stage == stage)
            CAL_TRY(try_refinement(search, it, &reason, err));
        decide(search, reason ? it->field : NULL, reason);
        decide(search, reason ? it->other_field : NULL, reason);
    }
    return CAL_OK;
}
