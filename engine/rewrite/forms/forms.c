#include "engine/rewrite/forms/forms.h"

#include "engine/graph/quantizers.h"
#include "engine/rewrite/trained.h"

#define FORM_ADDRESS(constant, name) [CAL_FORM_##constant] = &cal_form_##name,
static const cal_form_spec *const forms[] = {CAL_FORMS(FORM_ADDRESS)};

const cal_form_spec *cal_form_spec_of(cal_form form)
{
    return forms[form];
}

bool cal_plan_promises_kernel(const cal_plan *plan, const cal_layer *layer)
{
    const cal_form_spec *form = forms[cal_plan_choice(plan, layer)->form];
    if (layer->trained)
        return cal_dequantizer_of(layer->op->inputs[0]) && cal_dequantizer_of(layer->op->inputs[1]);
    return !layer->obstacle && form->promises_kernel && form->promises_kernel(plan, layer);
}

bool cal_plan_can_saturate(const cal_plan *plan)
{
    CAL_EACH (layer, plan->network->layers, plan->network->layer_count) {
        const cal_weights *weights = plan->layers[layer->id].weights;
        const cal_quantizer *input = weights ? cal_plan_input(plan, layer) : NULL;
        if (weights && weights->spec.grid.type->dtype == CAL_I8 && !weights->spec.group_size &&
            cal_grid_most(&weights->spec.grid) >= 64 &&
            !(input && input->request.grid.reduce_range) &&
            cal_plan_choice(plan, layer)->form != CAL_FORM_BLOCKED &&
            cal_plan_promises_kernel(plan, layer))
            return true;
    }
    return cal_trained_can_saturate(plan);
}

double cal_float_time_ns(const cal_form_offer *offer, const cal_workload *workload)
{
    const cal_layer *layer = offer->layer;
    return cal_price_ns(offer->recipe->target->prices, layer->kind->work(layer, workload, false));
}

bool cal_offers_bytes(const cal_form_offer *offer)
{
    const cal_qtype *type = offer->weights->type;
    return type->bits == 8 && !type->is_float && !offer->weights->group_size;
}
