/* Weights are made in steps, each for the layers that share their patches. A step's moments are the
 * float model's, and then the steps run side by side, or they come from a walk through the model as
 * it is rounded. Layers that no step reached come last, with those that follow a tied layer. */
#include "engine/builder/weighing.h"

#include "engine/base/parallel.h"
#include "engine/refine/rounding.h"
#include "engine/refine/walk.h"

#include <math.h>
#include <stdlib.h>

/* Weights, with all that they were made from besides their spec and their rotation. */
typedef struct {
    cal_weights *weights;
    const cal_rescaled_site *input_site, *output_site;
    bool had_study, compensated;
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
    bool *leads; /* by layer: it is the first of its tied layers to get weights */
} weigher;

typedef struct {
    const weigher *weigher;
    const cal_patch_moments *moments; /* with the products to compensate by, or NULL */
    const cal_walk_step *walk;        /* NULL outside a walk */
    /* Of the last layer that needed one, since the next usually needs the same. */
    cal_covariance *covariance;
    cal_rotation rotation;
    size_t run;
} step;

static void step_clear(step *self)
{
    cal_covariance_free(self->covariance);
}

/* A layer that no sample reached has nothing to choose a rotation by, and gets none. */
static cal_rotation rotation_of(const weigher *self, const cal_layer *layer)
{
    const cal_layer_study *study = cal_study_of(self->request->study, layer);
    size_t side = cal_plan_choice(self->plan, layer)->rotation;
    return study && side ? cal_rotation_of(study->bases, study->patches->layers[0], side)
                         : (cal_rotation){0};
}

/* Errors that are compensated for one layer's input add up for a layer that reads the weight in
 * another way. A rotated table that a decoder's last layer shares loses less by that than the layer
 * gains. */
static bool is_compensated(const step *self, const cal_layer *layer)
{
    const cal_plan *plan = self->weigher->plan;
    for (const cal_layer *tied = layer->first_tied; tied; tied = tied->next_tied)
        if (cal_plan_quantizes(plan, tied) &&
            !(cal_layer_same_rows(tied, layer) &&
              (tied->kind == layer->kind || cal_plan_choice(plan, layer)->rotation)))
            return false;
    return self->moments != NULL;
}

/* A walk's patches take the first rotation that a layer has. The rare layer that then wants another
 * does without their errors. */
static void turn_patches(step *self, const cal_rotation *rotation)
{
    cal_patches *patches = self->walk ? self->walk->patches : NULL;
    bool turns = patches && patches->exact && self->rotation.id != rotation->id;
    if (turns && self->rotation.side) {
        free(CAL_TAKE(patches->exact));
    } else if (turns) {
        cal_rotate_inputs(rotation, patches->values, patches->count);
        cal_rotate_inputs(rotation, patches->exact, patches->count);
    }
    self->rotation = *rotation;
}

static cal_status find_covariance(step *self, const cal_layer *layer, const cal_rotation *rotation,
                                  size_t run, const float *factors, cal_error *err)
{
    if (self->covariance && self->rotation.id == rotation->id && self->run == run &&
        self->covariance->request.factors == factors)
        return CAL_OK;
    cal_covariance_free(CAL_TAKE(self->covariance));
    turn_patches(self, rotation);
    self->run = run;
    cal_covariance_request request = {
        .moments = self->moments,
        .rotation = rotation->side ? &self->rotation : NULL,
        .run = run,
        .factors = factors,
        .keep_hessians = self->weigher->plan->recipe.rounding == CAL_ROUNDING_LEARNED,
        .threads = self->walk ? self->weigher->request->context->threads : 1};
    return cal_covariance_create(layer, &request, &self->covariance, err);
}

/* The mean of each column's input, or NULL. Moments know of padding, which channels do not. */
static float *input_means(const weigher *self, const cal_layer *layer, const float *factors,
                          const cal_rotation *rotation)
{
    const cal_patch_moments *moments = cal_moments_of(self->request->study, layer);
    const cal_tensor_stats *stats =
        layer->plain ? cal_stats_lookup_find(self->plan->lookup, layer->input, layer->input_axis)
                     : NULL;
    if (!moments &&
        !(stats && cal_tensor_stats_summary(stats).channels == cal_layer_input_channels(layer)))
        return NULL;
    float *means = cal_alloc(layer->groups * layer->columns, sizeof *means);
    for (size_t k = 0; k < layer->groups * layer->columns; k++) {
        size_t channel = k / layer->kernel;
        double mean =
            moments ? moments->sums[k] / (double)moments->patches / (factors ? factors[channel] : 1)
                    : cal_tensor_stats_channel_mean(stats, channel);
        means[k] = isfinite(mean) ? (float)mean : 0;
    }
    if (rotation->side)
        cal_rotate_inputs(rotation, means, 1);
    return means;
}

/* `factors` are what the input was divided by since the moments were taken, or NULL. */
static cal_status make_weights(step *self, const cal_layer *layer, const cal_weight_spec *spec,
                               const float *factors, cal_weights **out, cal_error *err)
{
    const cal_weighing *weighing = self->weigher->request;
    const cal_recipe *recipe = &self->weigher->plan->recipe;
    cal_rotation rotation = rotation_of(self->weigher, layer);
    bool compensated = is_compensated(self, layer);
    if (compensated)
        CAL_TRY(find_covariance(self, layer, &rotation, spec->group_size, factors, err));
    CAL_AUTO float *means = input_means(self->weigher, layer, factors, &rotation);
    cal_rounding_request request = {.rounding = recipe->rounding,
                                    .keep_floats = !recipe->fold_quantize,
                                    .threads = self->walk ? weighing->context->threads : 1,
                                    .covariance = compensated ? self->covariance : NULL,
                                    .patches = self->walk ? self->walk->patches : NULL,
                                    .means = means};
    if (self->walk && self->walk->values) {
        request.values = self->walk->values[layer->id] =
            cal_try_alloc(layer->rows * layer->columns, sizeof(float), err);
        if (!request.values)
            return CAL_NO_MEMORY;
    }

    CAL_SCOPED(cal_matrix) matrix = {0};
    CAL_TRY((rotation.side ? cal_layer_matrix_copy : cal_layer_matrix)(layer, &matrix, err));
    if (rotation.side)
        cal_rotate_weights(&rotation, matrix.copy, layer->rows);
    CAL_AUTO float *centre = rotation.side && cal_qtype_stored_bits(spec->grid.type) < 8
                                 ? cal_take_centre(matrix.copy, layer->rows, layer->columns)
                                 : NULL;
    cal_weight_spec first = *spec;
    first.clip &= !cal_rounding_refits(request.covariance, spec);
    CAL_OWNED(cal_weights) weights = NULL;
    CAL_TRY(cal_weights_create(layer, &first, matrix.values, &weights, err));
    weights->spec = *spec;
    weights->centre = CAL_TAKE(centre);
    if (rotation.side)
        weights->rotation = cal_rotation_copy(&rotation);
    if (weighing->rounded)
        CAL_TRY(cal_weights_round(layer, &request, matrix.values, weights, err));
    *out = CAL_TAKE(weights);
    return CAL_OK;
}

static cal_status find_or_make(step *self, const cal_layer *layer, const cal_weight_spec *spec,
                               cal_error *err)
{
    const cal_weighing *weighing = self->weigher->request;
    cal_layer_plan *planned = &self->weigher->plan->layers[layer->id];
    planned->owner = layer;
    if (self->walk) {
        CAL_TRY(make_weights(self, layer, spec, NULL, &planned->owned, err));
        planned->weights = planned->owned;
        return CAL_OK;
    }
    const char *name = layer->op->node->name;
    cached wanted = {NULL, cal_map_get(&weighing->model->input_sites, name),
                     cal_map_get(&weighing->model->output_sites, name), weighing->study != NULL,
                     is_compensated(self, layer)};
    const cal_weight_cache *cache = weighing->cache;
    cached_list *list = &cache->layers[cal_network_counterpart(cache->network, layer)->id];
    CAL_EACH (it, list->items, list->count)
        if (it->weights->packed && it->input_site == wanted.input_site &&
            it->output_site == wanted.output_site && it->had_study == wanted.had_study &&
            it->compensated == wanted.compensated &&
            it->weights->rotation.id == rotation_of(self->weigher, layer).id &&
            cal_weights_match(it->weights, layer, spec))
            planned->weights = it->weights;
    if (planned->weights)
        return CAL_OK;
    CAL_TRY(make_weights(self, layer, spec, wanted.input_site ? wanted.input_site->factors : NULL,
                         &wanted.weights, err));
    CAL_PUSH(list->items, list->count, wanted);
    planned->weights = wanted.weights;
    return CAL_OK;
}

/* A form with no kernel of its own reads any grid of its type. The others need their own. */
static bool can_follow(const weigher *self, const cal_layer *layer, const cal_weight_spec *spec,
                       const cal_layer *owner)
{
    const cal_weights *weights = self->plan->layers[owner->id].weights;
    const cal_form_spec *form = cal_form_spec_of(cal_plan_choice(self->plan, layer)->form);
    bool same_rows = cal_layer_same_rows(layer, owner);
    if (weights->rotation.id != rotation_of(self, layer).id)
        return false;
    if (form->leads_ties)
        return same_rows && cal_weights_match(weights, layer, spec);
    return weights->spec.grid.type == spec->grid.type && (same_rows || form->loads_floats);
}

static cal_status weigh_layer(step *self, const cal_layer *layer, cal_error *err)
{
    cal_plan *plan = self->weigher->plan;
    const cal_layer_choice *choice = cal_plan_choice(plan, layer);
    if (plan->layers[layer->id].weights)
        return CAL_OK;
    if (choice->form == CAL_FORM_STATIC && choice->rotation && self->weigher->request->rounded &&
        !rotation_of(self->weigher, layer).side)
        return cal_fail(
            err, CAL_INVALID, "form_not_possible",
            "layers gives '%s' a rotation and a stored scale, but no sample reached it; "
            "give it the form rowwise",
            layer->op->node->name);
    cal_weight_spec spec;
    CAL_TRY(cal_weight_spec_resolve(&plan->recipe, layer, choice, cal_plan_input(plan, layer),
                                    &spec, err));
    for (const cal_layer *tied = layer->first_tied; tied; tied = tied->next_tied) {
        if (plan->layers[tied->id].owner == tied && can_follow(self->weigher, layer, &spec, tied)) {
            plan->layers[layer->id] =
                (cal_layer_plan){.weights = plan->layers[tied->id].weights, .owner = tied};
            return CAL_OK;
        }
    }
    CAL_TRY(find_or_make(self, layer, &spec, err));
    cal_model_page_out(plan->network->model);
    return CAL_OK;
}

static cal_status weigh_leaders(step *self, const cal_patches *patches, cal_error *err)
{
    CAL_EACH (own, patches->layers, patches->layer_count) {
        const cal_layer *layer = cal_network_counterpart(self->weigher->plan->network, *own);
        if (self->weigher->leads[layer->id])
            CAL_TRY(weigh_layer(self, layer, err));
    }
    return CAL_OK;
}

static cal_status weigh_in_walk(void *user, const cal_walk_step *walk, cal_error *err)
{
    CAL_SCOPED(step) self = {user, walk->moments, .walk = walk};
    return weigh_leaders(&self, walk->patches, err);
}

/* The last layers are usually the largest, and starting with them evens out the threads. */
static cal_status weigh_studied(void *user, int thread, size_t index, cal_error *err)
{
    (void)thread;
    const cal_study *study = ((const weigher *)user)->request->study;
    const cal_layer_study *it = &study->items[study->list.count - 1 - index];
    CAL_SCOPED(step) self = {user, .moments = it->moments.patches ? &it->moments : NULL};
    return weigh_leaders(&self, it->patches, err);
}

static cal_status weigh_rest(void *user, int thread, size_t index, cal_error *err)
{
    (void)thread;
    step self = {.weigher = user};
    const cal_plan *plan = self.weigher->plan;
    const cal_layer *first = &plan->network->layers[plan->network->layer_count - 1 - index];
    if (!first->weight || (first->first_tied && first->first_tied != first))
        return CAL_OK;
    for (const cal_layer *tied = first; tied; tied = tied->next_tied)
        if (self.weigher->leads[tied->id])
            CAL_TRY(weigh_layer(&self, tied, err));
    for (const cal_layer *tied = first; tied; tied = tied->next_tied)
        if (cal_plan_quantizes(plan, tied))
            CAL_TRY(weigh_layer(&self, tied, err));
    return CAL_OK;
}

/* Weights are made for a kernel if one reads them, else for a form that keeps their layout, and
 * among equals for a layer that the samples reach. */
static bool has_better_claim(const cal_plan *plan, const cal_layer *a, const cal_layer *b)
{
    const cal_layer_choice *own = cal_plan_choice(plan, a), *other = cal_plan_choice(plan, b);
    const cal_form_spec *form = cal_form_spec_of(own->form), *rival = cal_form_spec_of(other->form);
    if (form->leads_ties != rival->leads_ties)
        return form->leads_ties;
    if (form->loads_floats != rival->loads_floats)
        return rival->loads_floats;
    return a->plain && !own->unseen && !(b->plain && !other->unseen);
}

static bool *find_leaders(const cal_plan *plan)
{
    const cal_network *network = plan->network;
    bool *leads = cal_alloc(network->layer_count, sizeof *leads);
    CAL_EACH (first, network->layers, network->layer_count) {
        if (!first->weight || (first->first_tied && first->first_tied != first))
            continue;
        const cal_layer *leader = NULL;
        for (const cal_layer *tied = first; tied; tied = tied->next_tied)
            if (cal_plan_quantizes(plan, tied) && (!leader || has_better_claim(plan, tied, leader)))
                leader = tied;
        if (leader)
            leads[leader->id] = true;
    }
    return leads;
}

cal_status cal_weigh(const cal_weighing *weighing, cal_plan *plan, cal_error *err)
{
    CAL_AUTO bool *leads = find_leaders(plan);
    weigher self = {weighing, plan, leads};
    const cal_context *context = weighing->context;
    if (weighing->samples)
        CAL_TRY(cal_walk(
            &(cal_walk_request){context, plan, weighing->samples, leads, weigh_in_walk, &self},
            err));
    else if (weighing->rounded && plan->recipe.rounding > CAL_ROUNDING_NEAREST)
        CAL_TRY(cal_parallel_for(context->threads, weighing->study->list.count, weigh_studied,
                                 &self, err));
    return cal_parallel_for(context->threads, plan->network->layer_count, weigh_rest, &self, err);
}
