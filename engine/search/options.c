/* The options of one layer, with their time and bytes. */
#include "engine/builder/choices.h"
#include "engine/plan/kinds/kinds.h"
#include "engine/plan/quantizer.h"
#include "engine/search/menu.h"

#include <math.h>
#include <string.h>

enum { UNPACKING_BYTES = 450 }; /* of the nodes that join the low and the high bits of a weight */

bool cal_option_spec(const cal_recipe *recipe, const cal_layer *layer, const cal_option *option,
                     cal_weight_spec *out)
{
    cal_error unused; /* building the plan reports it */
    cal_quantizer input = {.request =
                               cal_request_resolve(recipe, (cal_settings){0}, (cal_hints){0}),
                           .params = &(cal_qparams){1, 0}};
    cal_layer_choice choice = {.form = option->form, .weights = option->weights};
    return cal_weight_spec_resolve(recipe, layer, &choice, option->placed ? &input : NULL, out,
                                   &unused) == CAL_OK;
}

static double bytes_of(const cal_layer *layer, const cal_option *option,
                       const cal_weight_spec *spec, bool follows)
{
    const cal_form_spec *form = cal_form_spec_of(option->form);
    double count = (double)(layer->rows * layer->columns);
    if (!spec->grid.type) /* it stays in float */
        return follows && layer->weight == layer->first_tied->weight ? 0 : 4 * count;
    /* Each node names about four tensors after the weight. */
    double bytes = form->nodes * (80 + 4 * (double)strlen(layer->weight->name)) +
                   form->row_bytes * (double)layer->rows;
    if (follows)
        return bytes;
    double scales = spec->group_size
                        ? cal_padded(layer->columns / layer->kernel, spec->group_size) /
                              (double)spec->group_size * (double)(layer->kernel * layer->rows)
                    : spec->per_channel ? (double)layer->rows
                                        : 1;
    int bits = cal_qtype_stored_bits(spec->grid.type);
    if (bits < spec->grid.type->bits) {
        bytes += UNPACKING_BYTES;
        bits = layer->rows * layer->columns % 8 ? spec->grid.type->bits : bits;
    }
    return bytes + count * bits / 8 + scales * (spec->half_scales ? 2 : 4);
}

/* Users ask for a quantized model, so more than eight bits have to earn their place even in a
 * layer that is too small to matter for time or size. */
static double float_share_of(const cal_menu *menu, const cal_menu_request *request,
                             const cal_layer *layer, const cal_option *option,
                             double all_multiply_adds)
{
    double share = all_multiply_adds > 0
                       ? layer->kind->multiply_adds(layer, request->workload) / all_multiply_adds
                       : 0;
    if (!menu->any_form)
        return option->form == CAL_FORM_FLOAT ? share : option->wide ? share / 2 : 0;
    double least = layer->weight ? 1 / (double)request->plan->network->layer_count : 0;
    if (option->form == CAL_FORM_FLOAT)
        return layer->weight ? fmax(share, least) : 0;
    return option->weights.type->bits > 8 ? least / 2 : 0;
}

/* False if some layer of the unit cannot have the option. */
static bool set_price(const cal_menu *menu, const cal_menu_request *request, const cal_unit *unit,
                      double all_multiply_adds, cal_option *option)
{
    const cal_network *network = request->plan->network;
    CAL_EACH (layer, unit->layer, cal_network_layer_count(network, unit->op)) {
        cal_form form = layer->obstacle ? CAL_FORM_FLOAT : option->form;
        const cal_form_spec *spec = cal_form_spec_of(form);
        cal_form_offer offer = {&menu->recipe, network, layer, &option->weights};
        option->price.time_ns += spec->time_ns(&offer, request->workload) *
                                 (spec->promises_kernel ? request->integer_time : 1) *
                                 (option->wide ? 2 : 1);
        if (layer->obstacle)
            continue;
        option->price.float_share +=
            float_share_of(menu, request, layer, option, all_multiply_adds);
        cal_weight_spec grid = {0};
        if (layer->weight && form != CAL_FORM_FLOAT &&
            !cal_option_spec(&menu->recipe, layer, option, &grid))
            return false;
        if (layer->weight)
            option->price.bytes +=
                bytes_of(layer, option, &grid, layer->first_tied && layer->first_tied != layer);
    }
    if (option->placed || option->form == CAL_FORM_DYNAMIC)
        option->price.time_ns += unit->smoothing.time_ns;
    return true;
}

/* Whether the search may give the layer this form at all. */
static bool is_open(const cal_menu *menu, const cal_menu_request *request, const cal_unit *unit,
                    cal_form form, const cal_move *move)
{
    const cal_recipe *recipe = &menu->recipe;
    const cal_layer_choice *now = cal_plan_choice(request->plan, unit->layer);
    if (form == CAL_FORM_FLOAT) /* the type that was asked for is kept, short of a budget */
        return !menu->any_form || !unit->asked->given_weights.type || recipe->accuracy.dataset;
    if (move->wide)
        return now->calibrated && !recipe->target->onnxruntime_cpu && !recipe->activations.type &&
               cal_settings_are_open(&now->activations) && recipe->target->types[0] &&
               cal_target_takes(recipe->target, CAL_U16);
    if (!menu->any_form)
        return form == now->form || (form == CAL_FORM_STORED && now->form == CAL_FORM_BLOCKED);
    /* Prices are those of reading a prompt. Decoding takes as long as reading the loaded weights.
     */
    if (form == CAL_FORM_STORED && now->form == CAL_FORM_DYNAMIC && recipe->rotate == CAL_YES)
        return recipe->accuracy.dataset;
    /* At the same price, a table keeps its integers in memory too. */
    if (form == CAL_FORM_STORED && now->form == CAL_FORM_TABLE)
        return false;
    if (form == CAL_FORM_DYNAMIC)
        return request->asked->recipe.calibrated;
    if (form == CAL_FORM_STATIC) /* with other weights that reach the same kernel */
        return now->calibrated && cal_qtype_named(move->type)->bits == 8;
    return request->measured || !unit->layer->kind->only_when_measured;
}

static bool is_listed(const cal_unit *unit, const cal_option *option)
{
    CAL_EACH (other, unit->options, unit->option_count)
        if (other->form == option->form && other->wide == option->wide &&
            (option->form == CAL_FORM_FLOAT ||
             (other->weights.type == option->weights.type &&
              other->weights.group_size == option->weights.group_size)))
            return true;
    return false;
}

static void offer(const cal_menu *menu, const cal_menu_request *request, cal_unit *unit,
                  cal_form form, const cal_move *move, double all_multiply_adds)
{
    const cal_recipe *recipe = &menu->recipe;
    cal_settings weights = unit->asked->given_weights;
    if (!weights.type) {
        weights.type = cal_qtype_named(move->type);
        if (!weights.group_size && weights.per_channel == CAL_OPEN)
            weights.group_size = move->group_size;
        if ((cal_qtype_stored_bits(weights.type) < 8 && !request->narrow_weights) ||
            (cal_qtype_stored_bits(weights.type) < weights.type->bits &&
             !(menu->any_form && recipe->target->onnxruntime_cpu) && recipe->rotate != CAL_YES) ||
            !cal_target_takes(recipe->target, weights.type->dtype))
            return;
    }
    cal_option option = {.form = form,
                         .weights = cal_choices_weights(recipe, unit->layer, form, weights),
                         .wide = move->wide,
                         .placed =
                             form == CAL_FORM_STATIC && unit->asked->calibrated && !move->wide};
    cal_form_offer offered = {recipe, request->plan->network, unit->layer, &option.weights};
    if (!is_listed(unit, &option) && !cal_choices_refusal(form, &offered) &&
        set_price(menu, request, unit, all_multiply_adds, &option))
        CAL_PUSH(unit->options, unit->option_count, option);
}

void cal_menu_add_options(cal_menu *menu, const cal_menu_request *request, cal_unit *unit,
                          double all_multiply_adds)
{
    const cal_plan *plan = request->plan;
    const cal_layer *layer = unit->layer;
    const cal_rescaled_site *site =
        cal_map_get(&menu->float_model->input_sites, unit->op->node->name);
    if (site && site->mul)
        unit->smoothing.time_ns =
            cal_price_pass_ns(menu->recipe.target->prices, CAL_KERNEL_PASS,
                              cal_workload_values(request->workload, layer->input)) /
            (double)site->site->sink_count;

    const cal_layer_choice *now = cal_plan_choice(plan, layer);
    cal_option first = {.form = now->form, .weights = now->weights, .placed = now->calibrated};
    set_price(menu, request, unit, all_multiply_adds, &first);
    CAL_PUSH(unit->options, unit->option_count, first);
    if (unit->asked->named || unit->asked->excluded || layer->obstacle)
        return;
    for (cal_form form = CAL_FORM_STATIC; form < CAL_FORM_COUNT; form++)
        for (const cal_move *move = cal_form_spec_of(form)->moves; move->type; move++)
            if (is_open(menu, request, unit, form, move))
                offer(menu, request, unit, form, move, all_multiply_adds);
    /* A Conv with a float output runs in float, and expands its weight on every run. */
    const cal_value *end = plan->placement->ops[unit->op->id].end;
    bool in_float = menu->any_form && now->calibrated && layer->is_conv &&
                    !plan->placement->values[end->id].at_source;
    CAL_EACH (option, unit->options, unit->option_count > 1 ? unit->option_count : 0)
        option->withdrawn = in_float && option->placed;
}
