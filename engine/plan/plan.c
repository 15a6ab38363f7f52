#include "engine/plan/plan.h"

#include "engine/graph/edit.h"

void cal_plan_free(cal_plan *plan)
{
    if (!plan)
        return;
    CAL_EACH (layer, plan->layers, plan->network->layer_count)
        free(layer->bias_shift);
    free(plan->layers);
    cal_scales_free(plan->scales);
    cal_placement_free(plan->placement);
    free(plan);
}

bool cal_plan_quantizes(const cal_plan *plan, const cal_layer *layer)
{
    return plan->placement->ops[layer->op->id].quantized;
}

size_t cal_plan_quantized_layers(const cal_plan *plan)
{
    size_t count = 0;
    CAL_EACH (layer, plan->network->layers, plan->network->layer_count)
        count += cal_plan_quantizes(plan, layer);
    return count;
}

static bool is_byte(const cal_grid *grid)
{
    return grid->type->bits == 8 && !grid->type->is_float;
}

static bool comes_as_bytes(const cal_plan *plan, const cal_value *value)
{
    const cal_quantizer *quantizer = plan->scales->quantizers[value->id];
    return quantizer && is_byte(&quantizer->request.grid) && !quantizer->axis;
}

bool cal_plan_runs_in_integers(const cal_plan *plan, const cal_layer *layer)
{
    const cal_weights *weights = plan->layers[layer->id].weights;
    if (!cal_plan_quantizes(plan, layer) || cal_node_is(layer->op->node, "ConvTranspose"))
        return false;
    if (!weights)
        return comes_as_bytes(plan, layer->input) && comes_as_bytes(plan, layer->op->inputs[1]);
    bool dynamic = plan->recipe.activations.form == CAL_FORM_DYNAMIC;
    if (!(dynamic || comes_as_bytes(plan, layer->input)) || !is_byte(&weights->spec.grid) ||
        weights->spec.group_size || layer->weight_slot == 0)
        return false;
    if (!layer->is_conv)
        return true;
    const cal_value *end = plan->placement->ops[layer->op->id].end;
    bool one_zero_point = weights->spec.grid.symmetric || !weights->spec.per_channel;
    return one_zero_point && plan->placement->values[end->id].at_source &&
           comes_as_bytes(plan, end);
}

bool cal_plan_can_saturate(const cal_plan *plan)
{
    CAL_EACH (layer, plan->network->layers, plan->network->layer_count) {
        const cal_weights *weights = plan->layers[layer->id].weights;
        const cal_quantizer *input = weights ? plan->scales->quantizers[layer->input->id] : NULL;
        if (weights && weights->spec.grid.type->dtype == CAL_I8 &&
            !weights->spec.grid.reduce_range && !(input && input->request.grid.reduce_range) &&
            cal_plan_runs_in_integers(plan, layer))
            return true;
    }
    return false;
}
