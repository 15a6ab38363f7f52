/* Sorts a result's priced time by what it is spent on. */
#include "engine/base/json.h"
#include "engine/price/passes.h"
#include "engine/search/search.h"

static const double least_share = 0.02;

static void add(json_t *times, const char *what, double time_ns)
{
    json_object_set_new(times, what,
                        json_real(json_number_value(json_object_get(times, what)) + time_ns));
}

static const char *name_of(const cal_unit *unit, const cal_option *pick)
{
    if (!unit->layer)
        return unit->op->node->op_type;
    if (cal_form_spec_of(pick->form)->promises_kernel)
        return "integer layers";
    return unit->layer->weight ? "float layers" : "products of activations";
}

json_t *cal_search_time_shares(const cal_search *search)
{
    const cal_menu *menu = search->menu;
    const cal_index *index = search->asked->network->index;
    if (menu->recipe.target->provider) /* its kernels have no prices */
        return json_array();
    json_auto_t *times = json_object();
    double between = search->chosen.total.time_ns - menu->fixed.time_ns;
    for (size_t i = 0; i < menu->unit_count; i++) {
        const cal_option *pick = search->chosen.picks[i];
        add(times, name_of(&menu->units[i], pick), pick->price.time_ns - pick->input_ns);
        between -= pick->price.time_ns - pick->input_ns;
    }
    add(times, "rotating and rounding activations", between);
    CAL_EACH (op, index->ops, index->op_count)
        if (!menu->unit_of[cal_network_find_op(menu->float_model->network, op->node->name)->id])
            add(times, op->node->op_type,
                cal_price_operator_ns(menu->recipe.target->prices, &search->workload, op, false));

    json_t *shares = json_array(), *time;
    const char *what;
    json_object_foreach (times, what, time) {
        double share = json_number_value(time) / search->chosen.total.time_ns;
        size_t place = 0;
        while (place < json_array_size(shares) &&
               json_number_value(json_object_get(json_array_get(shares, place), "share")) > share)
            place++;
        if (share >= least_share)
            json_array_insert_new(shares, place,
                                  json_pack("{s:o, s:o}", "what", cal_json_text(what), "share",
                                            cal_json_float(share)));
    }
    return shares;
}
