#include "engine/builder/sequential.h"

#include "engine/plan/kinds/kinds.h"
#include "engine/refine/rotate.h"
#include "engine/refine/rounding.h"
#include "engine/refine/walk.h"

typedef struct {
    const cal_context *context;
    cal_plan *plan;
} sequencer;

bool cal_sequential_is_wanted(const cal_recipe *recipe)
{
    return recipe->rounding == CAL_ROUNDING_SEQUENTIAL || recipe->rotate == CAL_YES;
}

static bool takes_rotation(const cal_plan *plan, const cal_layer *layer)
{
    cal_form form = cal_plan_choice(plan, layer)->form;
    return form == CAL_FORM_TABLE ||
           (form != CAL_FORM_STATIC && layer->kind == &cal_kind_dense && layer->plain &&
            cal_network_qdq_layer(plan->network, layer->op));
}

/* Every layer that reads a rotated weight has to undo the rotation. */
static bool is_rotated(const cal_plan *plan, const cal_layer *layer)
{
    for (const cal_layer *tied = layer->first_tied; tied; tied = tied->next_tied)
        if (cal_plan_quantizes(plan, tied) &&
            !(takes_rotation(plan, tied) && cal_layer_same_rows(tied, layer)))
            return false;
    return plan->recipe.rotate == CAL_YES && takes_rotation(plan, layer) &&
           !json_object_get(plan->recipe.ranges, layer->weight->name);
}

/* Errors that are compensated for one layer's input add up for a layer that reads the weight in
 * another way. A table that a decoder's last layer shares loses less by that than the layer gains.
 */
static bool is_compensated(const cal_plan *plan, const cal_layer *layer)
{
    for (const cal_layer *tied = layer->first_tied; tied; tied = tied->next_tied)
        if (cal_plan_quantizes(plan, tied) &&
            !(cal_layer_same_rows(tied, layer) &&
              (tied->kind == layer->kind || is_rotated(plan, layer))))
            return false;
    return plan->recipe.rounding > CAL_ROUNDING_NEAREST;
}

static cal_status make_weights(const sequencer *self, const cal_layer *layer,
                               const cal_rotation *rotation, const cal_covariance *covariance,
                               float **values, cal_error *err)
{
    cal_plan *plan = self->plan;
    cal_weight_spec spec;
    CAL_TRY(cal_weight_spec_resolve(&plan->recipe, layer, cal_plan_choice(plan, layer),
                                    cal_plan_input(plan, layer), &spec, err));
    CAL_SCOPED(cal_matrix) matrix = {0};
    CAL_TRY((rotation ? cal_layer_matrix_copy : cal_layer_matrix)(layer, &matrix, err));
    if (rotation)
        cal_rotate_weights(rotation, matrix.copy, layer->rows);
    cal_weight_spec first = spec;
    first.clip &= !cal_rounding_refits(covariance, &spec);
    cal_layer_plan *planned = &plan->layers[layer->id];
    CAL_TRY(cal_weights_create(layer, &first, matrix.values, &planned->owned, err));
    planned->owned->spec = spec;
    if (rotation)
        planned->owned->rotation = cal_rotation_copy(rotation);
    planned->weights = planned->owned;
    planned->owner = layer;
    if (values && covariance) {
        *values = cal_try_alloc(layer->rows * layer->columns, sizeof(float), err);
        if (!*values)
            return CAL_NO_MEMORY;
    }
    cal_rounding_request request = {
        .rounding = plan->recipe.rounding,
        .keep_floats = !plan->recipe.fold_quantize,
        .threads = self->context->threads,
        .values = values ? *values : NULL,
        .covariance = covariance,
        .channel_stats = plan->recipe.bias_correction == CAL_BIAS_FAST
                             ? cal_stats_lookup_find(plan->lookup, layer->input, layer->input_axis)
                             : NULL};
    return cal_weights_round(layer, &request, matrix.values, planned->owned, err);
}

/* Of the layers, those that are rotated, or else the others. */
static cal_status round_alike(const sequencer *self, const cal_walk_step *step, bool rotated,
                              cal_error *err)
{
    const cal_plan *plan = self->plan;
    CAL_AUTO const cal_layer **layers = cal_alloc(step->count, sizeof(cal_layer *));
    size_t count = 0, run = 0;
    bool compensated = false;
    CAL_EACH (layer, step->layers, step->count) {
        if (is_rotated(plan, *layer) != rotated)
            continue;
        layers[count++] = *layer;
        compensated |= is_compensated(plan, *layer);
        run = run ? run : (size_t)cal_plan_choice(plan, *layer)->weights.group_size;
    }
    CAL_SCOPED(cal_rotation) rotation = {0};
    if (count && rotated) {
        free(CAL_TAKE(step->patches->errors)); /* they are in the unrotated basis */
        rotation = cal_rotation_choose(layers, count, step->patches);
    }
    cal_covariance_request request = {.patches = step->patches,
                                      .rotation = rotated ? &rotation : NULL,
                                      .run = run,
                                      .keep_hessians =
                                          plan->recipe.rounding == CAL_ROUNDING_LEARNED,
                                      .threads = self->context->threads};
    CAL_OWNED(cal_covariance) covariance = NULL;
    if (compensated)
        CAL_TRY(cal_covariance_create(layers[0], &request, &covariance, err));
    CAL_EACH (layer, layers, count)
        CAL_TRY(make_weights(self, *layer, request.rotation,
                             is_compensated(plan, *layer) ? covariance : NULL,
                             step->values ? &step->values[(*layer)->id] : NULL, err));
    return CAL_OK;
}

/* The rotated layers come last, because choosing a rotation changes the patches. */
static cal_status round_step(void *user, const cal_walk_step *step, cal_error *err)
{
    CAL_TRY(round_alike(user, step, false, err));
    return round_alike(user, step, true, err);
}

cal_status cal_sequential_round(const cal_context *context, const cal_samples *samples,
                                const bool *leads, cal_plan *plan, cal_error *err)
{
    const cal_network *network = plan->network;
    CAL_AUTO bool *wanted = cal_alloc(network->layer_count, sizeof *wanted);
    bool any = false;
    CAL_EACH (layer, network->layers, network->layer_count)
        any |= wanted[layer->id] = leads[layer->id] && layer->plain &&
                                   (is_rotated(plan, layer) || is_compensated(plan, layer));
    cal_walk_request request = {context, plan,       samples,
                                wanted,  round_step, &(sequencer){context, plan}};
    return any ? cal_walk(&request, err) : CAL_OK;
}
