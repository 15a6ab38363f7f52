#include "engine/builder/rescaling.h"

#include "engine/base/json.h"
#include "engine/base/parallel.h"

#include <math.h>
#include <stdlib.h>

typedef struct {
    cal_factors_request request;
    const cal_sites *sites;
    cal_factors *factors; /* by site */
} site_search;

static void site_search_clear(site_search *self)
{
    CAL_EACH (factors, self->factors, self->sites->count)
        free(factors->values);
    free(self->factors);
}

/* Equalization is between layers. The rest, and anything before a dense layer, is smoothing. */
static bool is_wanted(const cal_recipe *recipe, const cal_site *site)
{
    CAL_EACH (member, site->members, site->member_count) {
        bool outer = (*member)->is_input && !recipe->with_quantize;
        if (outer || json_object_get(recipe->ranges, (*member)->name) ||
            (!site->folds && json_object_get(recipe->overrides, (*member)->name) &&
             cal_recipe_override(recipe, (*member)->name).precision != CAL_PRECISION_OPEN))
            return false;
    }
    CAL_EACH (sink, site->sinks, site->sink_count)
        if (json_object_get(recipe->ranges, (*sink)->weight->name))
            return false;
    CAL_EACH (source, site->sources, site->source_count)
        if (json_object_get(recipe->ranges, (*source)->weight->name))
            return false;
    bool between_layers = site->folds && !site->normalised;
    return (recipe->equalize == CAL_YES && between_layers) ||
           (recipe->smooth_quant == CAL_YES && (!between_layers || site->axis < 0));
}

static cal_status choose_factors(void *user, int thread, size_t index, cal_error *err)
{
    (void)thread;
    const site_search *self = user;
    const cal_site *site = &self->sites->items[index];
    return is_wanted(&self->request.plan->recipe, site)
               ? cal_factors_choose(&self->request, site, &self->factors[index], err)
               : CAL_OK;
}

/* The extremes of a member over all stored samples once it is divided, or NULL. */
static cal_range *divided_extremes(const cal_plan *plan, cal_arena *arena, const cal_site *site,
                                   const cal_value *member, const float *factors)
{
    const cal_tensor_stats *stats = cal_stats_lookup_find(plan->lookup, member, site->axis);
    if (!stats || cal_tensor_stats_summary(stats).channels != site->channels)
        return NULL;
    cal_tensor_summary summary = cal_tensor_stats_summary(stats);
    cal_range range = {INFINITY, -INFINITY};
    for (size_t c = 0; c < site->channels; c++)
        range = (cal_range){fminf(range.low, summary.channel_min[c] / factors[c]),
                            fmaxf(range.high, summary.channel_max[c] / factors[c])};
    return cal_arena_copy(arena, &range, 1, sizeof range);
}

/* `names` is a model in which to reserve the Mul's name. */
static void add_site(cal_rescaling *self, const cal_plan *plan, cal_model *names,
                     const cal_site *site, const cal_factors *chosen)
{
    const char *tensor = site->members[0]->name;
    cal_rescaled_site it = {
        .site = site,
        .factors = cal_arena_copy(self->arena, chosen->values, site->channels, sizeof(float)),
        .extremes = cal_arena_alloc(self->arena, site->member_count, sizeof(cal_range *)),
        .gain = chosen->noise_before / chosen->noise_after};
    if (!site->folds)
        it.mul =
            cal_arena_format(self->arena, "%s", cal_model_fresh_name(names, "%s_smoothed", tensor));
    for (size_t i = 0; i < site->member_count; i++)
        it.extremes[i] = divided_extremes(plan, self->arena, site, site->members[i], it.factors);
    json_t *list = json_array();
    for (size_t c = 0; c < site->channels; c++)
        json_array_append_new(list, cal_json_float(it.factors[c]));
    it.record =
        json_pack("{s:o, s:s*, s:i, s:o, s:f, s:o, s:O}", "tensor", cal_json_text(tensor), "mul",
                  it.mul, "axis", site->axis, "alpha", cal_json_number(chosen->alpha),
                  "estimated_gain_db", 10 * log10(it.gain), "factors", list, "edits", site->edits);
    CAL_PUSH(self->items, self->count, it);
}

/* A Mul costs time, so it has to take away a part of the whole model's noise. */
static bool is_worthwhile(const cal_site *site, const cal_factors *factors, double all_noise)
{
    double saved = factors->noise_before - factors->noise_after;
    return factors->values && (factors->dictated || (saved > 0.2 * factors->noise_before &&
                                                     (site->folds || saved > 0.002 * all_noise)));
}

cal_status cal_rescaling_choose(const cal_context *context, const cal_plan *plan,
                                const cal_study *study, cal_rescaling **out, cal_error *err)
{
    CAL_OWNED(cal_rescaling) self = cal_alloc(1, sizeof *self);
    *self = (cal_rescaling){.sites = cal_sites_find(plan), .arena = cal_arena_create()};
    const cal_sites sites = self->sites;
    CAL_SCOPED(site_search)
    search = {{plan, study}, &sites, cal_alloc(sites.count, sizeof(cal_factors))};
    CAL_TRY(cal_parallel_for(context->threads, sites.count, choose_factors, &search, err));
    double all_noise = 0;
    CAL_EACH (factors, search.factors, sites.count)
        all_noise += factors->values ? factors->noise_after : 0;
    CAL_OWNED(cal_model) names = cal_model_clone(plan->network->model);
    for (size_t i = 0; i < sites.count; i++)
        if (is_worthwhile(&sites.items[i], &search.factors[i], all_noise))
            add_site(self, plan, names, &sites.items[i], &search.factors[i]);
    *out = CAL_TAKE(self);
    return CAL_OK;
}

void cal_rescaling_free(cal_rescaling *rescaling)
{
    if (!rescaling)
        return;
    CAL_EACH (site, rescaling->items, rescaling->count)
        json_decref(site->record);
    free(rescaling->items);
    cal_stats_list_clear(&rescaling->replays);
    cal_sites_clear(&rescaling->sites);
    cal_arena_free(rescaling->arena);
    free(rescaling);
}
