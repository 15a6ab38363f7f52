/* The options of one layer, with their time and bytes. */
#include "engine/builder/choices.h"
#include "engine/plan/kinds/kinds.h"
#include "engine/plan/quantizer.h"
#include "engine/price/passes.h"
#include "engine/search/menu.h"

#include <math.h>
#include <string.h>

/* Of the nodes that rotate an input, of those that join the low and the high bits of a weight, and
 * of the table that all such weights share, which about a quarter of the layers are taken to be. */
enum { ROTATING_BYTES = 400, UNPACKING_BYTES = 450, TABLE_BYTES = 2048 };

bool cal_option_spec(const cal_recipe *recipe, const cal_layer *layer, const cal_option *option,
                     cal_weight_spec *out)
{
    cal_error unused; /* building the plan reports it */
    cal_quantizer input = {.request =
                               cal_request_resolve(recipe, (cal_settings){0}, (cal_hints){0}),
                           .params = &(cal_qparams){1, 0}};
    cal_layer_choice choice = {
        .form = option->form,
        .weights = option->weights,
        .rounds_input = cal_form_spec_of(option->form)->scales_input && !option->placed &&
                        (option->form != CAL_FORM_STATIC || recipe->calibrated)};
    return cal_weight_spec_resolve(recipe, layer, &choice, option->placed ? &input : NULL, out,
                                   &unused) == CAL_OK;
}

static double bytes_of(const cal_recipe *recipe, const cal_layer *layer, const cal_option *option,
                       const cal_weight_spec *spec, size_t layer_count)
{
    bool follows = layer->first_tied && layer->first_tied != layer;
    const cal_form_spec *form = cal_form_spec_of(option->form);
    double count = (double)(layer->rows * layer->columns);
    if (!spec->grid.type) /* it stays in float */
        return follows && layer->weight == layer->first_tied->weight
                   ? 0
                   : (cal_recipe_has_float16(recipe) ? 2 : 4) * count;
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
        bytes += bits == 4 ? 0 : UNPACKING_BYTES + TABLE_BYTES * fmin(4 / (double)layer_count, 1);
        bits = layer->rows * layer->columns % 8 ? spec->grid.type->bits : bits;
    }
    return bytes + count * bits / 8 + scales * (spec->half_scales ? 2 : 4);
}

/* Users ask for a quantized model, so float has to earn its place even in a layer that is too small
 * to matter for time or size. Sixteen bits cost such a layer only its share of the weights. */
static double float_share_of(const cal_menu *menu, const cal_menu_request *request,
                             const cal_layer *layer, const cal_option *option)
{
    double share = menu->multiply_adds > 0
                       ? layer->kind->multiply_adds(layer, request->workload) / menu->multiply_adds
                       : 0;
    if (!menu->any_form)
        return option->form == CAL_FORM_FLOAT ? share : option->wide ? share / 2 : 0;
    bool counts = layer->weight && (!layer->first_tied || layer->first_tied == layer);
    double least = counts ? 1 / (double)request->plan->network->layer_count : 0;
    if (option->form == CAL_FORM_FLOAT)
        return layer->weight ? fmax(share, least) : 0;
    double of_weights = (double)(layer->rows * layer->columns) / fmax(menu->weights, 1);
    return option->weights.type->bits > 8 ? fmin(least, of_weights) / 2 : 0;
}

double cal_menu_decoding_ns(const cal_menu_request *request, const cal_layer *layer, int bits)
{
    return request->generates && layer->weight
               ? cal_price_decoding_ns(layer->kind->multiply_adds(layer, request->workload), bits)
               : 0;
}

/* The layers that read one input share what is done to it. */
static void price_input(const cal_menu *menu, const cal_menu_request *request, const cal_unit *unit,
                        cal_option *option)
{
    const cal_prices *prices = menu->recipe.target->prices;
    const cal_layer *layer = unit->layer;
    double values =
        cal_workload_values(request->workload, layer->input ? layer->input : layer->result);
    double share = layer->input ? 1 / cal_input_readers(layer) : 1;
    if (option->smoothed || option->rotation)
        option->input_ns = share * cal_price_rotation_ns(prices, values, option->rotation);
    /* Couplings price the quantizers that placement puts in the menu's plan, and no others. */
    if (option->form == CAL_FORM_STATIC && menu->any_form && menu->recipe.calibrated &&
        !option->placed)
        option->input_ns += share * cal_price_pass_ns(prices, CAL_KERNEL_QUANTIZE, values);
    if (option->rotation)
        option->price.bytes += share * (4 * (double)layer->columns + ROTATING_BYTES);
    option->price.time_ns += option->input_ns;
}

/* False if some layer of the unit cannot have the option. */
static bool set_price(const cal_menu *menu, const cal_menu_request *request, const cal_unit *unit,
                      cal_option *option)
{
    const cal_network *network = request->plan->network;
    CAL_EACH (layer, unit->layer, cal_network_layer_count(network, unit->op)) {
        cal_form form = layer->obstacle ? CAL_FORM_FLOAT : option->form;
        const cal_form_spec *spec = cal_form_spec_of(form);
        cal_form_offer offer = {&menu->recipe, network, layer, &option->weights, option->rotation};
        /* A plugin's kernels have no prices, so its options differ only in what they add. */
        if (menu->recipe.target->provider)
            spec = &cal_form_float;
        option->price.time_ns +=
            spec->time_ns(&offer, request->workload) *
                (spec->promises_kernel ? request->integer_time : 1) * (option->wide ? 2 : 1) +
            cal_menu_decoding_ns(request, layer,
                                 spec->loads_floats ? 32 : option->weights.type->bits);
        if (layer->obstacle)
            continue;
        option->price.float_share += float_share_of(menu, request, layer, option);
        cal_weight_spec grid = {0};
        if (layer->weight && form != CAL_FORM_FLOAT &&
            !cal_option_spec(&menu->recipe, layer, option, &grid))
            return false;
        if (layer->weight)
            option->price.bytes +=
                bytes_of(&menu->recipe, layer, option, &grid, network->layer_count);
    }
    price_input(menu, request, unit, option);
    return true;
}

static bool has_bases(const cal_menu_request *request, const cal_unit *unit)
{
    return unit->study && unit->study->bases &&
           cal_choices_can_rotate(&request->plan->recipe, request->plan->network, unit->layer);
}

/* Whether the search may give the layer this form at all. */
static bool is_open(const cal_menu *menu, const cal_menu_request *request, const cal_unit *unit,
                    cal_form form, const cal_move *move)
{
    const cal_recipe *recipe = &menu->recipe;
    const cal_form_spec *spec = cal_form_spec_of(form);
    const cal_layer_choice *now = cal_plan_choice(request->plan, unit->layer);
    if (form == CAL_FORM_FLOAT) /* the type that was asked for is kept, short of a budget */
        return !menu->any_form || !unit->asked->given_weights.type || recipe->accuracy.dataset;
    if (move->wide)
        return now->calibrated && !recipe->target->onnxruntime_cpu && !recipe->activations.type &&
               cal_settings_are_open(&now->activations) && recipe->target->types[0] &&
               cal_target_takes(recipe->target, CAL_U16);
    if (recipe->target->provider) /* it has one form for each kind of layer */
        return form == unit->asked->form;
    if (!menu->any_form)
        return form == now->form || now->form == spec->relieves;
    if (now->form == spec->never_replaces ||
        (spec->scales_input && !request->asked->recipe.calibrated))
        return false;
    if (spec->input_rounding == CAL_INPUT_ONE_SCALE)
        return cal_choices_unscaled_form(request->generates, unit->layer) == form;
    /* A model that writes one token at a time has one row, and would pay for the nodes each time.
     */
    if (spec->input_rounding == CAL_INPUT_ROWS && request->generates && !recipe->accuracy.dataset)
        return false;
    if (spec->input_rounding == CAL_INPUT_STORED)
        return now->calibrated || (unit->asked->calibrated && has_bases(request, unit));
    return request->measured || !unit->layer->kind->only_when_measured;
}

static bool may_have_side(const cal_menu_request *request, const cal_unit *unit,
                          const cal_option *option)
{
    size_t side = option->rotation;
    if (option->form == CAL_FORM_FLOAT || !has_bases(request, unit))
        return !side;
    if (unit->asked->rotate != CAL_OPEN)
        return side == unit->asked->given_rotation;
    if (request->asked->recipe.rotate == CAL_YES && request->asked->recipe.form != CAL_FORM_STATIC)
        return side == CAL_MOST_ROTATION_SIDE;
    /* On a device a rotation costs its few launches whatever its side, and four bits need it on
     * data unlike the samples. Eight do not. */
    if (request->asked->recipe.target->provider)
        return side == (request->rotates && option->weights.type->bits < 8 &&
                                unit->layer->columns % CAL_MOST_ROTATION_SIDE == 0
                            ? CAL_MOST_ROTATION_SIDE
                            : 0);
    /* With one scale for each channel, few bits gain more by the widest mix than their estimate
     * shows. */
    if (option->narrow && request->rotates && cal_form_spec_of(option->form)->scales_input &&
        unit->layer->columns % CAL_MOST_ROTATION_SIDE == 0)
        return side == CAL_MOST_ROTATION_SIDE;
    /* A weight of eight bits that meets floats has little noise to lose. */
    bool gains = !cal_form_spec_of(option->form)->loads_floats ||
                 cal_qtype_stored_bits(option->weights.type) < 8;
    return !side || (request->rotates && gains && unit->layer->columns % side == 0);
}

static bool is_listed(const cal_unit *unit, const cal_option *option)
{
    CAL_EACH (other, unit->options, unit->option_count)
        if (other->form == option->form && other->wide == option->wide &&
            other->rotation == option->rotation && other->smoothed == option->smoothed &&
            (option->form == CAL_FORM_FLOAT ||
             (other->weights.type == option->weights.type &&
              other->weights.group_size == option->weights.group_size)))
            return true;
    return false;
}

static void offer(const cal_menu *menu, const cal_menu_request *request, cal_unit *unit,
                  cal_option option, const cal_move *move)
{
    const cal_recipe *recipe = &menu->recipe;
    option.weights = unit->asked->given_weights;
    if (!option.weights.type) {
        const cal_qtype *type = option.weights.type = cal_qtype_named(move->type);
        /* A plugin's fast kernels take the default groups, and eight bits gain little by others. */
        if (!option.weights.group_size && option.weights.per_channel == CAL_OPEN &&
            !(recipe->target->provider && type->bits == 8))
            option.weights.group_size = move->group_size;
        option.narrow = cal_qtype_stored_bits(type) < 8;
        bool widened = cal_qtype_stored_bits(type) < type->bits;
        if (!cal_target_takes(recipe->target, type->dtype) ||
            (widened && !(recipe->target->onnxruntime_cpu && (menu->any_form || option.rotation))))
            return;
        /* A rotated weight gets the groups that suit it. */
        if (option.rotation && move->group_size == CAL_DEFAULT_GROUP_SIZE)
            option.weights.group_size = unit->asked->given_weights.group_size;
    }
    cal_form_offer offered = {recipe, request->plan->network, unit->layer, &option.weights,
                              option.rotation};
    option.weights = cal_choices_weights(option.form, &offered);
    bool calibrated = cal_plan_choice(request->plan, unit->layer)->calibrated;
    option.placed =
        option.form == CAL_FORM_STATIC && calibrated && !option.rotation && !option.wide;
    /* Only a layer that rounds its own input has a kernel for four bits. */
    if (option.form == CAL_FORM_STATIC && option.narrow && option.weights.type->bits < 8 &&
        menu->any_form)
        return;
    option.smoothed &= cal_form_spec_of(option.form)->scales_input && !option.rotation &&
                       (option.placed || !menu->any_form);
    if (may_have_side(request, unit, &option) && !is_listed(unit, &option) &&
        !cal_choices_refusal(option.form, &offered) && set_price(menu, request, unit, &option))
        CAL_PUSH(unit->options, unit->option_count, option);
}

void cal_menu_add_options(cal_menu *menu, const cal_menu_request *request, cal_unit *unit)
{
    const cal_plan *plan = request->plan;
    const cal_layer *layer = unit->layer;
    const cal_layer_choice *now = cal_plan_choice(plan, layer);
    bool has_mul = unit->site && unit->site->mul;
    cal_option first = {.form = now->form,
                        .weights = now->weights,
                        .rotation = unit->study ? now->rotation : 0,
                        .smoothed = has_mul && (now->calibrated || now->rounds_input),
                        .placed = now->calibrated};
    set_price(menu, request, unit, &first);
    CAL_PUSH(unit->options, unit->option_count, first);
    if (unit->asked->named || unit->asked->excluded || layer->obstacle)
        return;
    unit->options->withdrawn = !may_have_side(request, unit, &first);
    bool may_drop_mul = has_mul && menu->any_form && unit->asked->smooth == CAL_OPEN;
    for (cal_form form = CAL_FORM_STATIC; form < CAL_FORM_COUNT; form++) {
        for (const cal_move *move = cal_form_spec_of(form)->moves; move->type; move++) {
            if (!is_open(menu, request, unit, form, move))
                continue;
            cal_option option = {.form = form, .wide = move->wide};
            if (may_drop_mul)
                offer(menu, request, unit, option, move);
            option.smoothed = has_mul;
            CAL_EACH (side, cal_rotation_sides, CAL_ROTATION_SIDES) {
                option.rotation = *side;
                offer(menu, request, unit, option, move);
            }
        }
    }
    /* A Conv with a float output runs in float, and expands its weight on every run. */
    const cal_value *end = plan->placement->ops[unit->op->id].end;
    bool in_float = menu->any_form && now->calibrated && layer->is_conv &&
                    !plan->placement->values[end->id].at_source;
    CAL_EACH (option, unit->options, unit->option_count > 1 ? unit->option_count : 0)
        option->withdrawn |= in_float && option->placed;
}
