#include "engine/search/menu.h"

#include "engine/plan/kinds/kinds.h"
#include "engine/price/passes.h"
#include "engine/search/assign.h"

#include <stdlib.h>

void cal_price_add(cal_price *sum, const cal_price *price, double times)
{
    sum->time_ns += times * price->time_ns;
    sum->bytes += times * price->bytes;
    sum->noise += times * price->noise;
    sum->float_share += times * price->float_share;
}

double cal_price_worth(const cal_price *price, const cal_price *rates)
{
    return price->time_ns * rates->time_ns + price->bytes * rates->bytes +
           price->noise * rates->noise + price->float_share * rates->float_share;
}

static void add_operator(cal_menu *menu, const cal_menu_request *request, const cal_op *op)
{
    const cal_prices *prices = menu->recipe.target->prices;
    double in_float = cal_price_operator_ns(prices, request->workload, op, false);
    /* A smoothing Mul is priced with the layers that read it. */
    if (!cal_network_find_op(request->asked->network, op->node->name))
        return;
    menu->float_time_ns += in_float;
    if (!request->plan->placement->ops[op->id].quantized) {
        menu->fixed.time_ns += in_float;
        return;
    }
    cal_unit *unit = menu->unit_of[op->id] = &menu->units[menu->unit_count++];
    *unit = (cal_unit){.op = op};
    double in_integers =
        cal_price_operator_ns(prices, request->workload, op, true) * request->integer_time;
    CAL_PUSH(unit->options, unit->option_count,
             (cal_option){.form = CAL_FORM_STATIC, .placed = true, .price.time_ns = in_integers});
    CAL_PUSH(unit->options, unit->option_count,
             (cal_option){.form = CAL_FORM_FLOAT, .price.time_ns = in_float});
}

static void add_layer(cal_menu *menu, const cal_menu_request *request, const cal_layer *layer)
{
    const cal_network *network = request->plan->network;
    menu->float_time_ns += cal_price_ns(menu->recipe.target->prices,
                                        layer->kind->work(layer, request->workload, false)) +
                           cal_menu_decoding_ns(request, layer, 32);
    if (network->layer_of[layer->op->id] != layer)
        return;
    cal_unit *unit = menu->unit_of[layer->op->id] = &menu->units[menu->unit_count++];
    *unit = (cal_unit){.op = layer->op,
                       .layer = layer,
                       .asked = cal_plan_choice(
                           request->asked, cal_network_counterpart(request->asked->network, layer)),
                       .study = cal_study_of(request->study, layer),
                       .site = cal_map_get(&menu->float_model->input_sites, layer->op->node->name)};
    cal_unit *earlier = layer->first_tied ? menu->unit_of[layer->first_tied->op->id] : NULL;
    while (earlier && earlier->next_tied)
        earlier = earlier->next_tied;
    if (earlier && earlier != unit) {
        earlier->next_tied = unit;
        unit->follows = true;
    }
    for (cal_unit *other = unit; unit->study && !unit->follows && other-- > menu->units;) {
        if (other->study == unit->study && !other->follows) {
            other->next_sibling = unit;
            unit->is_sibling = true;
            break;
        }
    }
    cal_menu_add_options(menu, request, unit);
}

cal_menu *cal_menu_create(const cal_menu_request *request)
{
    const cal_network *network = request->plan->network;
    const cal_recipe *asked = &request->asked->recipe;
    size_t ops = network->index->op_count;
    cal_menu *menu = cal_alloc(1, sizeof *menu);
    *menu = (cal_menu){.recipe = request->plan->recipe,
                       .float_model = cal_float_model_share(request->float_model),
                       .doubt = 1,
                       .any_form = asked->form == CAL_FORM_AUTO,
                       .units = cal_alloc(ops, sizeof(cal_unit)),
                       .unit_of = cal_alloc(ops, sizeof(cal_unit *))};
    menu->recipe.layers = asked->layers;
    CAL_EACH (layer, network->layers, network->layer_count) {
        menu->multiply_adds += layer->kind->multiply_adds(layer, request->workload);
        menu->weights += layer->weight ? (double)(layer->rows * layer->columns) : 0;
    }
    CAL_EACH (layer, network->layers, network->layer_count)
        add_layer(menu, request, layer);
    CAL_EACH (op, network->index->ops, ops)
        if (!network->layer_of[op->id])
            add_operator(menu, request, op);
    cal_menu_add_couplings(menu, request);
    cal_menu_sum(menu);
    return menu;
}

void cal_menu_free(cal_menu *menu)
{
    if (!menu)
        return;
    CAL_EACH (unit, menu->units, menu->unit_count)
        free(unit->options);
    CAL_EACH (coupling, menu->couplings, menu->coupling_count) {
        free(coupling->placed);
        free(coupling->unplaced);
    }
    free(menu->units);
    free(menu->unit_of);
    free(menu->couplings);
    cal_float_model_free(menu->float_model);
    free(menu);
}

void cal_menu_sum(cal_menu *menu)
{
    CAL_SCOPED(cal_assignment) first = cal_assign_first(menu);
    menu->first = first.total;
}

void cal_menu_scale_noise(cal_menu *menu, double factor)
{
    CAL_EACH (unit, menu->units, menu->unit_count)
        CAL_EACH (option, unit->options, unit->option_count)
            option->price.noise *= factor;
    CAL_EACH (coupling, menu->couplings, menu->coupling_count)
        coupling->price.noise *= factor;
    menu->fixed.noise *= factor;
}
