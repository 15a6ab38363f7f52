#include "engine/report/trace.h"

#include "engine/base/json.h"
#include "engine/report/ranges.h"
#include "engine/rewrite/forms/forms.h"

#include <math.h>

/* A scale for each channel would swamp the report, so only their extremes are given. */
static void summarise_scales(json_t *json, const cal_qparams *params, size_t count)
{
    float least = INFINITY, most = 0;
    CAL_EACH (it, params, count) {
        least = fminf(least, it->scale);
        most = fmaxf(most, it->scale);
    }
    json_object_set_new(json, "scale",
                        json_pack("{s:I, s:o, s:o}", "count", (json_int_t)count, "min",
                                  cal_json_float(least), "max", cal_json_float(most)));
    json_object_del(json, "zero_point");
}

static json_t *activation_json(const cal_plan *plan, const cal_value *value, bool quantized,
                               bool dynamic)
{
    const cal_quantizer *quantizer = quantized ? plan->scales->quantizers[value->id] : NULL;
    json_t *json = json_pack("{s:o, s:s}", "tensor", cal_json_text(value->name), "dtype",
                             dynamic ? "dynamic" : "float");
    if (quantizer)
        json_object_update_new(json, cal_quantizer_json(quantizer));
    if (quantizer && quantizer->axis)
        summarise_scales(json, quantizer->params, quantizer->count);
    return json;
}

static json_t *weight_json(const cal_layer *layer, const cal_weights *weights)
{
    const cal_grid *grid = &weights->spec.grid;
    int axis = cal_weights_axis(weights, layer);
    json_t *json = json_pack(
        "{s:o, s:s, s:b, s:s, s:o}", "tensor", cal_json_text(layer->weight->name), "dtype",
        grid->type->name, "reduce_range", grid->reduce_range, "rounding",
        cal_rounding_names[weights->rounding], "axis", axis < 0 ? json_null() : json_integer(axis));
    if (weights->spec.group_size)
        json_object_set_new(json, "group_size", json_integer((json_int_t)weights->spec.group_size));
    if (weights->rotation.side)
        json_object_set_new(json, "rotated", json_true());
    summarise_scales(json, weights->params, weights->param_count);
    return json;
}

static void add_layer_fields(json_t *json, const cal_quantized *outcome, const cal_layer *layer)
{
    const cal_plan *plan = outcome->plan;
    const cal_layer_plan *planned = &plan->layers[layer->id];
    json_object_update_new(
        json, json_pack("{s:s, s:s, s:I, s:b}", "kind", layer->kind->name, "form",
                        cal_form_names[cal_plan_choice(plan, layer)->form], "multiply_adds",
                        (json_int_t)fmin(cal_outcome_multiply_adds(outcome, layer->op), 9e18),
                        "integer_kernel", outcome->kernels[layer->id]));
    if (!planned->weights)
        return;
    json_object_set_new(json, "weight", weight_json(planned->owner, planned->weights));
    const cal_rotation *rotation = &planned->weights->rotation;
    if (rotation->side && cal_plan_choice(plan, layer)->form == CAL_FORM_STATIC)
        json_object_update_new(json_array_get(json_object_get(json, "inputs"), 0),
                               json_pack("{s:s, s:b}", "dtype", "uint8", "rotated", true));
    json_object_set_new(json, "bias_corrected", json_boolean(planned->bias_shift));
}

static const char *reason_of(const cal_plan *plan, const cal_op *op)
{
    const cal_layer_choice *choice = &plan->choices[op->id];
    const char *placed = plan->placement->ops[op->id].reason;
    if (choice->reason || choice->form == CAL_FORM_AUTO || choice->calibrated)
        return choice->reason ? choice->reason : placed;
    return cal_form_spec_of(choice->form)->reason;
}

json_t *cal_trace_layers(const cal_quantized *outcome)
{
    const cal_plan *plan = outcome->plan;
    const cal_network *network = plan->network;
    json_t *list = json_array();
    CAL_EACH (op, network->index->ops, network->index->op_count) {
        const cal_op_place *place = &plan->placement->ops[op->id];
        const cal_layer *layer = network->layer_of[op->id];
        const char *reason = reason_of(plan, op);
        if (!reason)
            continue;
        json_t *inputs = json_array();
        CAL_EACH (input, op->inputs, cal_data_input_count(op))
            if (cal_is_activation(*input))
                json_array_append_new(
                    inputs, activation_json(plan, *input, place->quantized,
                                            plan->choices[op->id].rounds_input &&
                                                plan->choices[op->id].form != CAL_FORM_STATIC));
        json_t *json = json_pack("{s:o, s:o, s:b, s:s, s:o}", "name", cal_json_text(op->node->name),
                                 "type", cal_json_text(op->node->op_type), "quantized",
                                 layer ? cal_plan_quantizes(plan, layer) : place->quantized,
                                 "reason", reason, "inputs", inputs);
        if (cal_is_activation(place->end))
            json_object_set_new(json, "output",
                                activation_json(plan, place->end,
                                                plan->placement->values[place->end->id].at_source,
                                                false));
        if (layer)
            add_layer_fields(json, outcome, layer);
        json_array_append_new(list, json);
    }
    return list;
}

/* Writes each group's method into the overrides, unless it is minmax. */
static json_t *overrides_with_methods(const cal_plan *plan)
{
    const cal_index *index = plan->network->index;
    json_t *overrides =
        plan->recipe.overrides ? json_deep_copy(plan->recipe.overrides) : json_object();
    CAL_EACH (value, index->values, index->value_count) {
        const cal_quantizer *quantizer = plan->scales->quantizers[value->id];
        if (!quantizer || plan->placement->values[value->id].group != value->id ||
            quantizer->request.method == CAL_METHOD_MINMAX)
            continue;
        if (!json_is_object(json_object_get(overrides, value->name)))
            json_object_set_new(overrides, value->name, json_object());
        json_object_set_new(json_object_get(overrides, value->name), "method",
                            json_string(cal_method_names[quantizer->request.method]));
    }
    return overrides;
}

/* Narrows `common` to the settings on which it agrees with one more tensor. */
static void keep_common(json_t **common, cal_settings settings)
{
    json_t *own = json_object(), *value;
    cal_settings_write(&settings, own);
    if (!*common) {
        *common = own;
        return;
    }
    const char *key;
    void *next;
    json_object_foreach_safe(*common, next, key, value)
    {
        if (!json_equal(value, json_object_get(own, key)))
            json_object_del(*common, key);
    }
    json_decref(own);
}

static cal_settings grid_settings(const cal_grid *grid)
{
    return (cal_settings){.precision = CAL_PRECISION_STATIC,
                          .type = grid->type,
                          .reduce_range = cal_choice_of(grid->reduce_range),
                          .full_scale = cal_choice_of(grid->full_scale)};
}

static void fill_from(cal_settings *settings, json_t *common)
{
    cal_error unused; /* it was written from valid settings */
    cal_fields fields = cal_fields_open(common, "", NULL, &unused);
    cal_settings shared = cal_settings_read(&fields);
    cal_settings_fill(settings, &shared);
    json_decref(common);
}

/* Spells out the settings that came out the same for all tensors. */
static void settle_sides(const cal_plan *plan, cal_recipe *recipe)
{
    json_t *activations = NULL, *weights = NULL;
    /* Settings for all weights would change those that a layer's entry or form has left open. */
    bool settles_weights = !recipe->layers;
    CAL_EACH (choice, plan->choices, plan->network->index->op_count)
        settles_weights &= choice->weights.group_size == choice->given_weights.group_size ||
                           choice->form == CAL_FORM_FLOAT;
    CAL_EACH (quantizer, plan->scales->quantizers, plan->network->index->value_count) {
        if (!*quantizer)
            continue;
        const cal_range_request *request = &(*quantizer)->request;
        cal_settings settings = grid_settings(&request->grid);
        settings.symmetric = cal_choice_of(request->symmetric);
        settings.per_channel = cal_choice_of((*quantizer)->axis);
        if (request->method == CAL_METHOD_PERCENTILE)
            settings.percentile = request->percentile;
        settings.has_momentum =
            request->method == CAL_METHOD_EMA || request->method == CAL_METHOD_ABSMAX;
        settings.momentum = request->momentum;
        if (request->symmetric &&
            !request->grid.symmetric) /* naming a type would spend the sign bit */
            settings = (cal_settings){.symmetric = CAL_YES};
        keep_common(&activations, settings);
    }
    CAL_EACH (layer, plan->layers, plan->network->layer_count) {
        if (!layer->weights || !settles_weights)
            continue;
        cal_settings settings = grid_settings(&layer->weights->spec.grid);
        settings.symmetric = cal_choice_of(layer->weights->spec.grid.symmetric);
        settings.per_channel = cal_choice_of(layer->weights->spec.per_channel);
        keep_common(&weights, settings);
    }
    fill_from(&recipe->activations, activations);
    fill_from(&recipe->weights, weights);
}

json_t *cal_trace_recipe(const cal_plan *plan)
{
    cal_recipe recipe = plan->recipe;
    json_auto_t *overrides = NULL;
    if (recipe.calibrated && recipe.activations.method == CAL_METHOD_AUTO) {
        overrides = overrides_with_methods(plan);
        recipe.overrides = json_object_size(overrides) ? overrides : NULL;
        recipe.activations.method = CAL_METHOD_MINMAX;
    }
    settle_sides(plan, &recipe);
    return cal_recipe_json(&recipe);
}
