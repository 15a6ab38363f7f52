/* QDQ: the weight and the bias stand behind DequantizeLinear, and placement has put quantizers with
 * calibrated scales around the layer. With float activations, only the weight is there. A rotated
 * input is no tensor of the float model, so the layer puts the quantizer there itself. */
#include "engine/plan/habits.h"
#include "engine/rewrite/forms/forms.h"
#include "engine/rewrite/operands.h"
#include "engine/rewrite/weights.h"

static const char *refusal(const cal_form_offer *offer)
{
    if (!cal_network_qdq_layer(offer->network, offer->layer->op))
        return "it is no Conv, ConvTranspose, Gemm or MatMul";
    if (offer->rotation && !(offer->recipe->calibrated &&
                             cal_target_has_form(offer->recipe->target, CAL_FORM_DYNAMIC)))
        return "a rotated input gets a stored scale only where it could get a dynamic one";
    return offer->layer->weight || offer->recipe->calibrated ? NULL : "it has no weight";
}

static double time_ns(const cal_form_offer *offer, const cal_workload *workload)
{
    const cal_layer *layer = offer->layer;
    const cal_prices *prices = offer->recipe->target->prices;
    bool one_zero_point = offer->weights->symmetric != CAL_NO && offer->weights->type->least < 0;
    cal_weight_spec spec = {.grid = {.type = offer->weights->type, .symmetric = one_zero_point},
                            .per_channel = offer->weights->per_channel != CAL_NO,
                            .group_size = (size_t)offer->weights->group_size};
    if (!layer->weight || (offer->recipe->calibrated && cal_habit_takes_weight(layer, &spec)))
        return cal_price_ns(prices, layer->kind->work(layer, workload, true));
    /* With no kernel to take it in, the weight is expanded on every run. */
    return cal_float_time_ns(offer, workload) +
           8 * cal_price_pass_ns(prices, CAL_KERNEL_DEQUANTIZE,
                                 (double)(layer->rows * layer->columns));
}

static bool promises_kernel(const cal_plan *plan, const cal_layer *layer)
{
    const cal_quantizer *const *quantizers = plan->scales->quantizers;
    if (cal_plan_choice(plan, layer)->rounds_input)
        return cal_form_dynamic.promises_kernel(plan, layer);
    if (!cal_habit_takes_activation(cal_plan_input(plan, layer)))
        return false;
    if (!layer->weight)
        return cal_habit_takes_activation(quantizers[layer->op->inputs[1]->id]);
    const cal_value *end = plan->placement->ops[layer->op->id].end;
    return cal_habit_takes_weight(layer, &plan->layers[layer->id].weights->spec) &&
           (!layer->is_conv || (plan->placement->values[end->id].at_source &&
                                cal_habit_takes_activation(quantizers[end->id])));
}

static void emit(cal_rewriter *self, const cal_layer *layer)
{
    if (!layer->weight) {
        self->witnesses[layer->id] = layer->op->node->name;
        return;
    }
    if (cal_plan_choice(self->plan, layer)->rounds_input) {
        cal_grid grid = {.type = cal_qtype_of(CAL_U8)};
        cal_range range = self->plan->layers[layer->id].weights->rotation.range;
        cal_form_emit_scaled(self, layer, cal_grid_fit(&grid, range), NULL);
        return;
    }
    cal_rewrite_dequantized_weight(self, layer);
    cal_rewrite_fence_input(self, layer, cal_rewrite_bias(self, layer, CAL_PLACE_INSIDE));
    if (promises_kernel(self->plan, layer))
        cal_rewrite_fence_output(self, layer);
    else if (cal_habit_fences_weight(self->plan, layer)) {
        const cal_op *op = cal_rewriter_op(self, layer);
        cal_node_set_input(self->model, op->node, 1,
                           cal_rewriter_fence(self, op->graph, op->node->input[1]));
    }
}

static const cal_move moves[] = {{"int8", 0, false}, {"int6", 0, false}, {"int5", 0, false},
                                 {"int4", 0, false}, {"int8", 0, true},  {0}};

const cal_form_spec cal_form_static = {
    .reason = "it multiplies by a weight",
    .refusal = refusal,
    .time_ns = time_ns,
    .promises_kernel = promises_kernel,
    .emit = emit,
    .moves = moves,
    .default_type = CAL_I8,
    .leads_ties = true,
    .input_rounding = CAL_INPUT_STORED,
    .scales_input = true,
    .stand_in = CAL_FORM_TABLE,
    .nodes = 5,
    .row_bytes = 9,
};
