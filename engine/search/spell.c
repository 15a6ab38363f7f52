#include "engine/search/spell.h"

#include "engine/base/json.h"

void cal_spelled_clear(cal_spelled *spelled)
{
    json_decref(spelled->recipe.layers);
}

static void add_settings(json_t *entry, const char *key, const cal_settings *settings)
{
    json_t *object = json_object();
    cal_settings_write(settings, object);
    json_object_set_new(entry, key, object);
}

static json_t *entry_of(const cal_unit *unit, const cal_option *option, const cal_recipe *recipe)
{
    json_t *entry = json_pack("{s:s}", "form", cal_form_names[option->form]);
    if (option->form == CAL_FORM_FLOAT)
        return entry;
    if (unit->layer->weight)
        add_settings(entry, "weights", &option->weights);
    cal_settings activations = unit->asked->activations;
    if (option->wide)
        activations =
            (cal_settings){.precision = CAL_PRECISION_STATIC, .type = cal_qtype_of(CAL_U16)};
    if (option->form == CAL_FORM_STATIC && !cal_settings_are_open(&activations))
        add_settings(entry, "activations", &activations);
    if (option->rotation || (unit->study && unit->study->bases && recipe->rotate == CAL_YES))
        json_object_set_new(entry, "rotate",
                            option->rotation ? json_integer((json_int_t)option->rotation)
                                             : json_false());
    bool drops_mul = recipe->smooth_quant == CAL_YES && recipe->form == CAL_FORM_AUTO &&
                     cal_form_spec_of(option->form)->scales_input && !option->smoothed;
    cal_choice smooth = drops_mul ? cal_choice_or(unit->asked->smooth, false) : unit->asked->smooth;
    if (smooth != CAL_OPEN)
        json_object_set_new(entry, "smooth", json_boolean(smooth == CAL_YES));
    return entry;
}

/* Placement takes every operator between quantized layers along, so those that the search left out
 * have to be named. */
static cal_status name_float_operators(cal_builder *builder, const cal_menu *menu,
                                       const cal_assignment *assignment, cal_recipe *recipe,
                                       cal_error *err)
{
    CAL_OWNED(cal_plan) plan = NULL;
    CAL_TRY(cal_build_placement(builder, recipe, &plan, err));
    const cal_network *network = plan->network;
    CAL_EACH (op, network->index->ops, network->index->op_count) {
        if (!plan->placement->ops[op->id].quantized || !cal_role_computes(network->roles[op->id]))
            continue;
        const cal_unit *unit =
            menu->unit_of[cal_network_find_op(menu->float_model->network, op->node->name)->id];
        if (!unit || !assignment->picks[unit - menu->units]->placed)
            json_object_set_new(recipe->layers, op->node->name,
                                json_pack("{s:s}", "form", "float"));
    }
    return CAL_OK;
}

cal_status cal_spell(cal_builder *builder, const cal_menu *menu, const cal_assignment *assignment,
                     cal_spelled *out, cal_error *err)
{
    cal_recipe *recipe = &out->recipe;
    *recipe = menu->recipe;
    recipe->layers = menu->any_form ? json_object() : json_copy(recipe->layers);
    recipe->form = menu->any_form ? CAL_FORM_AUTO : recipe->form;
    if (menu->walks_few_bits && cal_assignment_has_few_bits(menu, assignment))
        recipe->rounding = CAL_ROUNDING_SEQUENTIAL;
    recipe->rotate = CAL_NO;
    CAL_EACH (pick, assignment->picks, menu->unit_count)
        recipe->rotate = (*pick)->rotation ? CAL_YES : recipe->rotate;
    for (size_t i = 0; i < menu->unit_count; i++) {
        const cal_unit *unit = &menu->units[i];
        const cal_option *pick = assignment->picks[i];
        /* A layer that something else keeps in float keeps its reason too. */
        if (!unit->layer || (pick->form == CAL_FORM_FLOAT && unit->asked->reason) ||
            !(menu->any_form || pick != unit->options || recipe->rotate == CAL_YES))
            continue;
        if (!recipe->layers)
            recipe->layers = json_object();
        json_object_set_new(recipe->layers, unit->op->node->name, entry_of(unit, pick, recipe));
    }
    if (!menu->any_form)
        return CAL_OK;
    recipe->form = recipe->calibrated ? CAL_FORM_STATIC : CAL_FORM_STORED;
    return name_float_operators(builder, menu, assignment, recipe, err);
}

json_t *cal_spell_changes(const cal_menu *menu, const cal_assignment *a, const cal_assignment *b)
{
    json_t *names = json_array();
    for (size_t i = 0; i < menu->unit_count; i++)
        if (menu->units[i].layer && a->picks[i] != b->picks[i])
            json_array_append_new(names, cal_json_text(menu->units[i].op->node->name));
    return names;
}
