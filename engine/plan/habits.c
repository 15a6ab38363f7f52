#include "engine/plan/habits.h"

#include "engine/graph/edit.h"

bool cal_habit_merges_add(const cal_recipe *recipe, const cal_layer *layer)
{
    const cal_shape *shape = &layer->input->shape;
    bool known = shape->rank > 0;
    for (int axis = 0; axis < shape->rank; axis++)
        known &= shape->dims[axis] >= 0;
    return recipe->target->onnxruntime_cpu && (known || recipe->input_shapes || shape->rank == 2);
}

bool cal_bias_is_integer(const cal_recipe *recipe, const cal_layer *layer,
                         const cal_quantizer *input, const cal_weight_spec *spec)
{
    if (!input || input->axis || input->request.grid.type->is_float || spec->grid.type->is_float ||
        spec->group_size || recipe->target->float_bias || !layer->takes_bias)
        return false;
    /* A Gemm with a float bias runs in float. An Add that stays apart is better left in float,
     * where it fuses with what follows. */
    return !cal_node_is(layer->op->node, "MatMul") || cal_habit_merges_add(recipe, layer);
}

/* Its rewrites take every Q/DQ pair for one scale of a whole-byte integer type. On the others they
 * build kernels that fail, or drop a Relu that the quantizer does not replace. */
bool cal_habit_fences_quantizer(const cal_recipe *recipe, const cal_quantizer *quantizer)
{
    const cal_qtype *type = quantizer->request.grid.type;
    return recipe->target->onnxruntime_cpu && (quantizer->axis || type->is_float || type->bits < 8);
}

/* Its MaxPool of bytes takes fifty times as long with channels first. */
bool cal_habit_needs_channels_last(const cal_recipe *recipe, const cal_op *op)
{
    return recipe->target->onnxruntime_cpu && recipe->elementwise == CAL_ELEMENTWISE_GATED &&
           cal_node_is(op->node, "MaxPool");
}

/* It moves a QuantizeLinear up through a MaxPool. */
bool cal_habit_fences_source(const cal_plan *plan, const cal_value *value)
{
    const cal_op *op = value->producer;
    return op && !plan->placement->ops[op->id].quantized &&
           cal_habit_needs_channels_last(&plan->recipe, op);
}

static bool comes_dequantized(const cal_plan *plan, const cal_value *value)
{
    while (!plan->placement->values[value->id].at_source && value->producer &&
           cal_role_moves_data(plan->network->roles[value->producer->id]))
        value = value->producer->inputs[0];
    return plan->placement->values[value->id].at_source;
}

/* It fuses these into kernels that then refuse their scales or zero points. */
static bool is_misleading(const cal_layer *layer, const cal_weight_spec *spec)
{
    return spec->grid.type->is_float || spec->grid.type->bits < 4 ||
           (spec->grid.type->bits == 8 &&
            (spec->group_size || (layer->is_conv && spec->per_channel && !spec->grid.symmetric)));
}

/* It quantizes, per tensor and unasked, the float weight or bias of a layer that stands between a
 * DequantizeLinear and a QuantizeLinear. */
bool cal_habit_fences_input(const cal_plan *plan, const cal_layer *layer, bool float_bias)
{
    const cal_layer_choice *choice = cal_plan_choice(plan, layer);
    if (!plan->recipe.target->onnxruntime_cpu || !layer->weight ||
        !cal_network_qdq_layer(plan->network, layer->op))
        return false;
    const cal_weights *weights = plan->layers[layer->id].weights;
    if (choice->rounds_input)
        return is_misleading(layer, &weights->spec);
    if (!choice->calibrated)
        return comes_dequantized(plan, layer->input);
    const cal_value *end = plan->placement->ops[layer->op->id].end;
    return (float_bias && plan->placement->values[end->id].quantized) ||
           is_misleading(layer, &weights->spec);
}

/* Version 1.32 takes the weight into a kernel that rounds the input to eight bits as it runs. Every
 * version does that with groups of four bits, so there the check sees it. */
bool cal_habit_fences_weight(const cal_plan *plan, const cal_layer *layer)
{
    const cal_weight_spec *spec = &plan->layers[layer->id].weights->spec;
    /* An NPU leaves nested graphs to the CPU provider. */
    bool on_cpu =
        plan->recipe.target->onnxruntime_cpu ||
        (plan->recipe.target->npu && layer->op->graph != plan->network->model->proto->graph);
    return on_cpu && !layer->is_conv && layer->weight_slot == 1 && spec->grid.type->bits <= 8 &&
           !spec->grid.type->is_float &&
           !(spec->group_size && spec->grid.type->bits == 4 &&
             cal_node_is(layer->op->node, "MatMul"));
}

/* It takes a Relu or Clip for part of the product, and then finds no QuantizeLinear to end it. */
bool cal_habit_fences_output(const cal_plan *plan, const cal_layer *layer)
{
    const cal_op *reader = cal_value_sole_reader(layer->op->outputs[0]);
    if (!plan->recipe.target->onnxruntime_cpu || layer->is_conv || !reader || !cal_is_clamp(reader))
        return false;
    const cal_value_place *values = plan->placement->values;
    return !cal_plan_choice(plan, layer)->calibrated ||
           !(values[reader->inputs[0]->id].quantized || values[reader->outputs[0]->id].quantized);
}

static bool is_byte(const cal_grid *grid)
{
    return grid->type->bits == 8 && !grid->type->is_float;
}

bool cal_habit_takes_weight(const cal_layer *layer, const cal_weight_spec *spec)
{
    bool one_zero_point = spec->grid.symmetric || !spec->per_channel;
    return is_byte(&spec->grid) && !spec->group_size && layer->weight_slot != 0 &&
           layer->kind != &cal_kind_transposed_convolution && (one_zero_point || !layer->is_conv);
}

bool cal_habit_takes_activation(const cal_quantizer *quantizer)
{
    return quantizer && is_byte(&quantizer->request.grid) && !quantizer->axis;
}
