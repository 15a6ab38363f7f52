#include "engine/plan/plan.h"

cal_plan *cal_plan_create(const cal_recipe *recipe, const cal_network *network,
                          const cal_stats_lookup *lookup)
{
    cal_plan *plan = cal_alloc(1, sizeof *plan);
    *plan = (cal_plan){.recipe = *recipe,
                       .network = network,
                       .lookup = lookup,
                       .choices = cal_alloc(network->index->op_count, sizeof *plan->choices),
                       .layers = cal_alloc(network->layer_count, sizeof *plan->layers)};
    json_incref(recipe->layers);
    return plan;
}

void cal_plan_free(cal_plan *plan)
{
    if (!plan)
        return;
    CAL_EACH (layer, plan->layers, plan->network->layer_count) {
        free(layer->bias_shift);
        cal_weights_free(layer->owned);
    }
    cal_arena_free(plan->arena);
    free(plan->layers);
    free(plan->choices);
    cal_scales_free(plan->scales);
    cal_placement_free(plan->placement);
    json_decref(plan->recipe.layers);
    free(plan);
}

const cal_layer_choice *cal_plan_choice(const cal_plan *plan, const cal_layer *layer)
{
    return &plan->choices[layer->op->id];
}

bool cal_plan_quantizes(const cal_plan *plan, const cal_layer *layer)
{
    return layer->trained ||
           (!layer->obstacle && cal_plan_choice(plan, layer)->form != CAL_FORM_FLOAT);
}

const cal_quantizer *cal_plan_input(const cal_plan *plan, const cal_layer *layer)
{
    return cal_plan_choice(plan, layer)->calibrated ? plan->scales->quantizers[layer->input->id]
                                                    : NULL;
}
