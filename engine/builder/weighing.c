#include "engine/builder/weighing.h"

#include "engine/base/parallel.h"
#include "engine/builder/sequential.h"
#include "engine/refine/rounding.h"
#include "engine/rewrite/forms/forms.h"

#include <stdlib.h>

/* Weights, with all that they were made from besides their spec. */
typedef struct {
    cal_weights *weights;
    const cal_rescaled_site *input_site, *output_site;
    bool had_moments, compensated;
} cached;

typedef struct {
    cached *items;
    size_t count;
} cached_list;

struct cal_weight_cache {
    const cal_network *network;
    cached_list *layers;
};

cal_weight_cache *cal_weight_cache_create(const cal_network *network)
{
    cal_weight_cache *cache = cal_alloc(1, sizeof *cache);
    *cache = (cal_weight_cache){network, cal_alloc(network->layer_count, sizeof(cached_list))};
    return cache;
}

void cal_weight_cache_free(cal_weight_cache *cache)
{
    CAL_EACH (list, cache->layers, cache->network->layer_count) {
        CAL_EACH (it, list->items, list->count)
            cal_weights_free(it->weights);
        free(list->items);
    }
    free(cache->layers);
    free(cache);
}

typedef struct {
    const cal_weighing *request;
    cal_plan *plan;
} weigher;

static cal_status resolve(const cal_plan *plan, const cal_layer *layer, cal_weight_spec *out,
                          cal_error *err)
{
    return cal_weight_spec_resolve(&plan->recipe, layer, cal_plan_choice(plan, layer),
                                   cal_plan_input(plan, layer), out, err);
}

/* Errors that are compensated for one layer's input would add up for a layer that reads the weight
 * in another way. */
static const cal_patch_moments *moments_for(const weigher *self, const cal_layer *layer)
{
    for (const cal_layer *tied = layer->first_tied; tied; tied = tied->next_tied)
        if (cal_plan_quantizes(self->plan, tied) &&
            (tied->kind != layer->kind || !cal_layer_same_rows(tied, layer)))
            return NULL;
    return cal_moments_of(self->request->moments, layer);
}

static cal_status make_weights(const weigher *self, const cal_layer *layer,
                               const cal_weight_spec *spec, cal_error *err)
{
    cal_plan *plan = self->plan;
    const cal_float_model *model = self->request->model;
    const cal_weight_cache *cache = self->request->cache;
    const cal_patch_moments *moments = moments_for(self, layer);
    cached wanted = {NULL, cal_map_get(&model->input_sites, layer->op->node->name),
                     cal_map_get(&model->output_sites, layer->op->node->name), moments != NULL,
                     moments && plan->recipe.rounding > CAL_ROUNDING_NEAREST};
    cached_list *list = &cache->layers[cal_network_counterpart(cache->network, layer)->id];
    cal_layer_plan *planned = &plan->layers[layer->id];
    planned->owner = layer;
    CAL_EACH (it, list->items, list->count) {
        if (it->weights->packed && it->input_site == wanted.input_site &&
            it->output_site == wanted.output_site && it->had_moments == wanted.had_moments &&
            it->compensated == wanted.compensated && cal_weights_match(it->weights, layer, spec)) {
            planned->weights = it->weights;
            return CAL_OK;
        }
    }

    CAL_SCOPED(cal_matrix) matrix = {0};
    CAL_TRY(cal_layer_matrix(layer, &matrix, err));
    CAL_TRY(cal_weights_create(layer, spec, matrix.values, &wanted.weights, err));
    CAL_PUSH(list->items, list->count, wanted);
    planned->weights = wanted.weights;
    cal_rounding_request request = {
        .rounding = plan->recipe.rounding,
        .keep_floats = !plan->recipe.fold_quantize,
        .moments = moments,
        .factors = wanted.input_site ? wanted.input_site->factors : NULL,
        .channel_stats = layer->plain
                             ? cal_stats_lookup_find(plan->lookup, layer->input, layer->input_axis)
                             : NULL,
    };
    return self->request->rounded
               ? cal_weights_round(layer, &request, matrix.values, wanted.weights, err)
               : CAL_OK;
}

/* The tied layer with the best claim to have the weights made for it. */
static const cal_layer *leader_of(const weigher *self, const cal_layer *first)
{
    const cal_layer *leader = NULL;
    int best = -1;
    for (const cal_layer *tied = first; tied; tied = tied->next_tied) {
        cal_form form = cal_plan_choice(self->plan, tied)->form;
        int claim = 4 * cal_form_spec_of(form)->leads_ties + 2 * (form != CAL_FORM_STORED) +
                    (cal_moments_of(self->request->moments, tied) != NULL);
        if (cal_plan_quantizes(self->plan, tied) && claim > best) {
            best = claim;
            leader = tied;
        }
    }
    return leader;
}

/* A form with no kernel of its own reads any grid of its type. The others need their own. */
static bool can_follow(const cal_plan *plan, const cal_layer *layer, const cal_weight_spec *spec,
                       const cal_layer *owner)
{
    const cal_weights *weights = plan->layers[owner->id].weights;
    cal_form form = cal_plan_choice(plan, layer)->form;
    bool same_rows = cal_layer_same_rows(layer, owner);
    if (cal_form_spec_of(form)->leads_ties)
        return same_rows && cal_weights_match(weights, layer, spec);
    return weights->spec.grid.type == spec->grid.type && (same_rows || form == CAL_FORM_STORED);
}

static cal_status share_or_make(const weigher *self, const cal_layer *layer, cal_error *err)
{
    cal_plan *plan = self->plan;
    if (plan->layers[layer->id].weights)
        return CAL_OK;
    cal_weight_spec spec;
    CAL_TRY(resolve(plan, layer, &spec, err));
    for (const cal_layer *tied = layer->first_tied; tied; tied = tied->next_tied) {
        if (plan->layers[tied->id].owner == tied && can_follow(plan, layer, &spec, tied)) {
            plan->layers[layer->id] =
                (cal_layer_plan){.weights = plan->layers[tied->id].weights, .owner = tied};
            return CAL_OK;
        }
    }
    return make_weights(self, layer, &spec, err);
}

static cal_status weigh_layer(void *user, int thread, size_t index, cal_error *err)
{
    (void)thread;
    const weigher *self = user;
    const cal_plan *plan = self->plan;
    /* The last layers are usually the largest, and starting with them evens out the threads. */
    const cal_layer *first = &plan->network->layers[plan->network->layer_count - 1 - index];
    if (!first->weight || (first->first_tied && first->first_tied != first))
        return CAL_OK;
    const cal_layer *leader = leader_of(self, first);
    if (leader)
        CAL_TRY(share_or_make(self, leader, err));
    for (const cal_layer *tied = first; tied; tied = tied->next_tied)
        if (tied != leader && cal_plan_quantizes(plan, tied))
            CAL_TRY(share_or_make(self, tied, err));
    return CAL_OK;
}

cal_status cal_weigh(const cal_weighing *weighing, cal_plan *plan, cal_error *err)
{
    const cal_network *network = plan->network;
    CAL_AUTO bool *leads = cal_alloc(network->layer_count, sizeof *leads);
    CAL_EACH (layer, network->layers, network->layer_count)
        leads[layer->id] =
            layer->weight && layer == leader_of(&(weigher){weighing, plan},
                                                layer->first_tied ? layer->first_tied : layer);
    if (weighing->samples)
        CAL_TRY(cal_sequential_round(weighing->context, weighing->samples, leads, plan, err));
    return cal_parallel_for(weighing->context->threads, plan->network->layer_count, weigh_layer,
                            &(weigher){weighing, plan}, err);
}
