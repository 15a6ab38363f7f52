#include "engine/builder/choices.h"

#include "engine/passes/passes.h"
#include "engine/plan/kinds/kinds.h"
#include "engine/plan/scope.h"
#include "engine/recipe/layers.h"

#include <stdlib.h>

enum {
    /* Under this many weights, finding a scale at run time costs more than integers save. */
    LEAST_DYNAMIC_WEIGHTS = 16384,
};

static bool can_undo_rotation(const cal_network *network, const cal_layer *layer)
{
    return layer->kind == &cal_kind_dense && layer->plain &&
           cal_network_qdq_layer(network, layer->op);
}

bool cal_choices_can_rotate(const cal_recipe *recipe, const cal_network *network,
                            const cal_layer *layer)
{
    bool any = false;
    for (const cal_layer *tied = layer->first_tied ? layer->first_tied : layer; tied;
         tied = tied->next_tied) {
        any |= can_undo_rotation(network, tied);
        if (!(can_undo_rotation(network, tied) || tied->kind == &cal_kind_table) ||
            !cal_layer_same_rows(tied, layer))
            return false;
    }
    return any && layer->weight && !json_object_get(recipe->ranges, layer->weight->name);
}

static cal_dtype default_type(const cal_recipe *recipe, cal_form form)
{
    return recipe->target->provider ? CAL_I8 : cal_form_spec_of(form)->default_type;
}

cal_settings cal_choices_weights(cal_form form, const cal_form_offer *given)
{
    const cal_form_spec *spec = cal_form_spec_of(form);
    const cal_recipe *recipe = given->recipe;
    const cal_layer *layer = given->layer;
    cal_settings weights = *given->weights;
    if (!weights.type)
        weights.type = cal_qtype_of(default_type(recipe, form));
    weights.precision = CAL_PRECISION_STATIC;
    bool has_input_scale = spec->scales_input && (form != CAL_FORM_STATIC || recipe->calibrated);
    bool rounds_input = spec->scales_input && (form != CAL_FORM_STATIC || given->rotation);
    if (rounds_input && !weights.group_size && recipe->target->onnxruntime_cpu &&
        weights.reduce_range != CAL_YES)
        weights.type = cal_qtype_for_kernel(weights.type);
    bool shaped = weights.group_size || weights.per_channel != CAL_OPEN || !layer->weight ||
                  json_object_get(recipe->ranges, layer->weight->name);
    bool needs_groups = spec->needs_groups || (form == CAL_FORM_TABLE && recipe->target->provider);
    if (shaped || has_input_scale || (weights.type->bits >= 8 && !needs_groups))
        return weights;
    weights.group_size = CAL_DEFAULT_GROUP_SIZE;
    bool on_device = recipe->target->provider;
    bool is_tied_table = layer->first_tied && layer->first_tied->kind == &cal_kind_table;
    if (recipe->target->genai) {
        /* MatMulNBits is half as fast with smaller groups. Zero points cost it an eighth without
         * VNNI, which only a table that the last layer shares repays. */
        weights.symmetric = cal_choice_or(weights.symmetric, !is_tied_table);
    } else if ((given->rotation || on_device) && weights.type->bits < 8) {
        /* A table that the last layer shares makes errors twice, and loses more than any other. No
         * table's rounding is compensated, and a device gathers small groups as fast. */
        if (is_tied_table || (on_device && layer->kind == &cal_kind_table))
            weights.group_size /= 2;
        weights.symmetric = cal_choice_or(weights.symmetric, false);
    }
    return weights;
}

const char *cal_choices_refusal(cal_form form, const cal_form_offer *offer)
{
    if (!cal_target_has_form(offer->recipe->target, form))
        return "the target has no form for it";
    if (offer->rotation && offer->layer->kind == &cal_kind_table && form != CAL_FORM_TABLE)
        return "only the form table turns a rotated table's rows back";
    return cal_form_spec_of(form)->refusal(offer);
}

cal_form cal_choices_unscaled_form(bool generates, const cal_layer *layer)
{
    return generates || layer->kind != &cal_kind_dense ? CAL_FORM_DYNAMIC : CAL_FORM_ROWWISE;
}

/* Where `layers` is silent, a table follows the layer that shares it, and any other layer without a
 * stored scale follows the recipe's `rotate`. */
static size_t rotation_in(const cal_plan *plan, const cal_layer *layer, cal_form form)
{
    const cal_layer_choice *choice = cal_plan_choice(plan, layer);
    if (form == CAL_FORM_FLOAT || !cal_choices_can_rotate(&plan->recipe, plan->network, layer))
        return 0;
    if (choice->rotate != CAL_OPEN)
        return choice->given_rotation;
    if (layer->kind != &cal_kind_table)
        return plan->recipe.rotate == CAL_YES && form != CAL_FORM_STATIC ? CAL_MOST_ROTATION_SIDE
                                                                         : 0;
    for (const cal_layer *tied = layer->first_tied; tied; tied = tied->next_tied)
        if (form == CAL_FORM_TABLE && tied->plain)
            return cal_plan_choice(plan, tied)->rotation;
    return 0;
}

/* Gives the layer the form, or returns why not. */
static const char *try_form(cal_plan *plan, const cal_layer *layer, cal_form form)
{
    cal_layer_choice *choice = &plan->choices[layer->op->id];
    cal_settings weights = choice->given_weights;
    cal_form_offer offer = {&plan->recipe, plan->network, layer, &weights,
                            rotation_in(plan, layer, form)};
    weights = cal_choices_weights(form, &offer);
    const char *refusal = cal_choices_refusal(form, &offer);
    if (refusal)
        return refusal;
    choice->form = form;
    choice->weights = weights;
    choice->rotation = offer.rotation;
    choice->rounds_input =
        cal_form_spec_of(form)->scales_input && (form != CAL_FORM_STATIC || offer.rotation);
    choice->calibrated = form == CAL_FORM_STATIC && !offer.rotation && plan->recipe.calibrated &&
                         choice->activations.precision != CAL_PRECISION_FLOAT;
    return NULL;
}

static void keep_in_float(cal_plan *plan, const cal_layer *layer, const char *reason)
{
    try_form(plan, layer, CAL_FORM_FLOAT);
    plan->choices[layer->op->id].reason = reason;
}

/* Tries the form, and then each that stands in for the one before. */
static void take_first(cal_plan *plan, const cal_layer *layer, cal_form form)
{
    const char *refusal = NULL;
    bool typed = plan->choices[layer->op->id].given_weights.type;
    for (unsigned tried = 0; !(tried & 1U << form); form = cal_form_spec_of(form)->stand_in) {
        tried |= 1U << form;
        if (!typed && form != plan->recipe.form && default_type(&plan->recipe, form) != CAL_I8)
            continue; /* fewer bits have to be asked for */
        const char *own = try_form(plan, layer, form);
        if (!own)
            return;
        refusal = form == CAL_FORM_STATIC && refusal ? refusal : own;
    }
    keep_in_float(plan, layer, refusal);
}

static void follow_recipe(cal_plan *plan, const cal_layer *layer)
{
    const cal_recipe *recipe = &plan->recipe;
    bool weights_only = plan->choices[layer->op->id].activations.precision == CAL_PRECISION_FLOAT ||
                        (recipe->form == CAL_FORM_AUTO && !recipe->calibrated);
    if (layer->kind->only_when_measured)
        keep_in_float(plan, layer,
                      "its constant may not be a weight, so only a search on samples rounds it");
    else if (recipe->weights.float16)
        keep_in_float(plan, layer, "its weight is stored in float16");
    else if (weights_only)
        take_first(plan, layer, CAL_FORM_BLOCKED);
    else
        take_first(plan, layer, recipe->form == CAL_FORM_AUTO ? CAL_FORM_STATIC : recipe->form);
}

/* Ranges are given for any type, with no regard to what a runtime could do with it. */
static void choose_for_ranges(cal_plan *plan, const cal_layer *layer)
{
    cal_layer_choice *choice = &plan->choices[layer->op->id];
    if (!cal_network_qdq_layer(plan->network, layer->op) ||
        try_form(plan, layer, CAL_FORM_STATIC)) {
        keep_in_float(plan, layer, "it takes no quantizers");
        return;
    }
    choice->weights.group_size = choice->given_weights.group_size;
    choice->rounds_input = plan->recipe.form == CAL_FORM_DYNAMIC;
    if (choice->rounds_input)
        choice->form = CAL_FORM_DYNAMIC;
}

static cal_status choose_form(const cal_inputs *inputs, cal_plan *plan, const cal_layer *layer,
                              cal_error *err)
{
    cal_layer_choice *choice = &plan->choices[layer->op->id];
    if (layer->weight) {
        cal_settings override = cal_recipe_override(&plan->recipe, layer->weight->name);
        cal_settings_fill(&choice->given_weights, &override);
    }
    cal_settings_fill(&choice->given_weights, &plan->recipe.weights);
    if (layer->obstacle || choice->excluded)
        keep_in_float(plan, layer, layer->obstacle ? layer->obstacle : choice->excluded);
    else if (inputs->ranges_only && !choice->named)
        choose_for_ranges(plan, layer);
    else if (!choice->named)
        follow_recipe(plan, layer);
    else {
        cal_form form = choice->form;
        const char *refusal = try_form(plan, layer, form);
        if (refusal)
            return cal_fail(err, CAL_INVALID, "form_not_possible",
                            "layers gives '%s' the form %s, which it cannot take because %s",
                            layer->op->node->name, cal_form_names[form], refusal);
    }
    return CAL_OK;
}

/* The node, or the one that took it in. NULL if it went without an heir. */
static cal_status find_node(const cal_inputs *inputs, const cal_plan *plan, const char *name,
                            const cal_op **out, cal_error *err)
{
    *out = cal_network_find_op(plan->network, name);
    if (!*out)
        CAL_TRY(cal_scope_find_node(inputs->prepared_network, inputs->prepared->folded, "layers",
                                    name, out, err));
    if (*out)
        *out =
            cal_network_find_op(plan->network, cal_passes_heir(inputs->passes, (*out)->node->name));
    return CAL_OK;
}

static cal_status read_layers(const cal_inputs *inputs, cal_plan *plan, cal_error *err)
{
    cal_fields layers = cal_fields_open(plan->recipe.layers, "recipe.layers", NULL, err);
    const char *name;
    json_t *unused;
    json_object_foreach (plan->recipe.layers, name, unused) {
        cal_layer_entry entry = cal_layer_entry_read(&layers, name, plan->recipe.target);
        const cal_op *op = NULL;
        CAL_TRY(find_node(inputs, plan, name, &op, err));
        if (!op)
            continue;
        if (!plan->network->layer_of[op->id] && entry.form != CAL_FORM_FLOAT)
            return cal_fail(
                err, CAL_INVALID, "form_not_possible",
                "layers names '%s', a %s, which has no weight; its form can only be float", name,
                op->node->op_type);
        const cal_layer *layer = plan->network->layer_of[op->id];
        if (entry.rotation &&
            !(layer && cal_choices_can_rotate(&plan->recipe, plan->network, layer)))
            return cal_fail(err, CAL_INVALID, "form_not_possible",
                            "layers rotates '%s', but only a Gemm or MatMul with a weight on the "
                            "right can be rotated, and a table that shares that weight",
                            name);
        cal_layer_choice *choice = &plan->choices[op->id];
        choice->rotate = entry.rotate;
        choice->given_rotation = entry.rotation;
        choice->given_weights = entry.weights;
        choice->activations = entry.activations;
        choice->smooth = entry.smooth;
        if (entry.form == CAL_FORM_AUTO)
            continue;
        choice->form = entry.form;
        choice->reason = NULL;
        choice->named = true;
    }
    return CAL_OK;
}

static const char *exclusion(const cal_inputs *inputs, const cal_recipe *recipe, const cal_op *op)
{
    const char *reason = cal_map_get(&inputs->scopes, op->node->name);
    CAL_EACH (input, op->inputs, recipe->overrides ? op->node->n_input : 0)
        if (!reason && *input &&
            cal_recipe_override(recipe, (*input)->name).precision == CAL_PRECISION_FLOAT)
            reason = "overrides keeps one of its inputs in float";
    return reason;
}

static bool *find_unseen(const cal_inputs *inputs, const cal_map *unobserved, const cal_plan *plan)
{
    const cal_index *index = plan->network->index;
    const cal_recipe *recipe = &plan->recipe;
    const cal_watchlist *watched = &inputs->prepared->watchlist;
    bool measured =
        inputs->stats && recipe->calibrated && recipe->activations.method != CAL_METHOD_IDENTITY;
    bool *unseen = cal_alloc(index->value_count, sizeof *unseen);
    CAL_EACH (watch, watched->items, measured ? watched->count : 0) {
        const cal_value *value = cal_index_find(index, watch->name);
        const cal_tensor_stats *stats = cal_stats_find(inputs->stats, watch->name);
        /* The main graph always runs. An output there without statistics was merely not observed.
         */
        if (value && !json_object_get(recipe->ranges, watch->name) &&
            !(value->is_output && value->graph == plan->network->model->proto->graph))
            unseen[value->id] = !stats || !cal_tensor_stats_summary(stats).finite;
    }
    CAL_EACH (value, index->values, unobserved->count ? index->value_count : 0)
        unseen[value->id] |= cal_map_has(unobserved, value->name);
    return unseen;
}

/* A static layer that got no quantizers takes a form that needs no statistics. */
static void follow_placement(const cal_inputs *inputs, cal_plan *plan, const cal_layer *layer,
                             const bool *unseen)
{
    cal_layer_choice *choice = &plan->choices[layer->op->id];
    const cal_op_place *place = &plan->placement->ops[layer->op->id];
    choice->unseen = place->reason == cal_reason_unseen ||
                     (layer->input && unseen[layer->input->id]) ||
                     (place->end && unseen[place->end->id]);
    if (!choice->calibrated || place->quantized)
        return;
    if (!layer->weight || inputs->ranges_only)
        keep_in_float(plan, layer, place->reason);
    else if (layer->rows * layer->columns < LEAST_DYNAMIC_WEIGHTS ||
             !plan->recipe.target->onnxruntime_cpu ||
             try_form(plan, layer, cal_choices_unscaled_form(inputs->generates, layer)))
        take_first(plan, layer, CAL_FORM_BLOCKED);
    choice->calibrated = false;
}

cal_status cal_choices_place(const cal_inputs *inputs, const cal_map *unobserved, cal_plan *plan,
                             cal_error *err)
{
    const cal_network *network = plan->network;
    CAL_EACH (op, network->index->ops, network->index->op_count)
        plan->choices[op->id] =
            (cal_layer_choice){.excluded = exclusion(inputs, &plan->recipe, op)};
    CAL_TRY(read_layers(inputs, plan, err));
    for (int tables = 0; tables < 2; tables++) /* they come last, to follow a rotation */
        CAL_EACH (layer, network->layers, network->layer_count)
            if (network->layer_of[layer->op->id] == layer &&
                (layer->kind == &cal_kind_table) == tables)
                CAL_TRY(choose_form(inputs, plan, layer, err));

    CAL_AUTO bool *unseen = find_unseen(inputs, unobserved, plan);
    cal_placement_free(CAL_TAKE(plan->placement));
    CAL_TRY(cal_placement_create(network, inputs->prepared->folded, &plan->recipe, plan->choices,
                                 unseen, &plan->placement, err));
    CAL_EACH (layer, network->layers, network->layer_count)
        follow_placement(inputs, plan, layer, unseen);
    return CAL_OK;
}
