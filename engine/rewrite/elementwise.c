/* Spells the operators between quantizers so that the runtime has an integer kernel for them. */
#include "engine/rewrite/qdq.h"

#include <math.h>

/* One number behind a DequantizeLinear, on a grid like an activation's. */
static const char *add_number(cal_rewriter *self, const cal_op *op, const cal_grid *grid,
                              float number)
{
    cal_qparams params = cal_grid_fit(grid, (cal_range){number, number});
    float level = cal_grid_level(grid, params, number);
    void *packed = cal_arena_alloc(self->model->arena, cal_qtype_packed_bytes(grid->type, 1), 1);
    cal_qtype_pack(grid->type, &level, 1, packed);
    const char *stem = cal_model_fresh_name(self->model, "%s_operand", op->node->name);
    cal_qdq qdq =
        cal_qdq_open(self, op->graph, stem, &(cal_scaling){.type = grid->type, .params = &params});
    cal_tensor tensor = {NULL, grid->type->dtype, {0}, packed};
    const char *integer = cal_rewriter_constant(self, op->graph, stem, "quantized", tensor);
    return cal_qdq_add(self, &qdq, "DequantizeLinear", integer, stem)->output[0];
}

/* Whether the quantizer saturates at 0 and at or below 1, and so clips as HardSigmoid does. */
static bool clips_to_unit(const cal_quantizer *quantizer)
{
    const cal_grid *grid = &quantizer->request.grid;
    return !quantizer->axis && quantizer->params->zero_point == grid->type->least &&
           quantizer->params->scale * (grid->type->most - grid->type->least) <= 1.0001;
}

/* HardSigmoid has no integer kernel, but Add has. The slope goes into the scale with which the
 * input is read, and the quantizer that follows does the clipping. */
static void rewrite_hard_sigmoid(cal_rewriter *self, const cal_op *op, const cal_quantizer *input)
{
    const cal_quantizer *output = self->plan->scales->quantizers[op->outputs[0]->id];
    float slope = cal_attr_float(op->node, "alpha", 0.2F);
    cal_qparams params = {input->params->scale * slope, input->params->zero_point};
    if (!output || !clips_to_unit(output) || input->axis || !isnormal(params.scale) || slope < 0)
        return;
    const cal_grid *grid = &input->request.grid;
    const char *sloped = cal_model_fresh_name(self->model, "%s_sloped", op->inputs[0]->name);
    cal_qdq qdq = cal_qdq_open(self, op->graph, sloped,
                               &(cal_scaling){.type = grid->type, .params = &params});
    cal_qdq_add(self, &qdq, "DequantizeLinear", self->integers[op->inputs[0]->id], sloped);
    cal_node_set_input(self->model, op->node, 0, sloped);
    cal_node_set_input(self->model, op->node, 1,
                       add_number(self, op, grid, cal_attr_float(op->node, "beta", 0.5F)));
    op->node->op_type = "Add";
    op->node->n_attribute = 0;
}

/* The runtime drops a Clip before a quantizer only if all the levels lie within its bounds. Where a
 * bound rounds to the last level anyway, it may as well be that level. */
static void align_bounds(cal_rewriter *self, const cal_op *clip, const cal_quantizer *output)
{
    const cal_grid *grid = &output->request.grid;
    for (size_t slot = 1; !output->axis && slot < clip->node->n_input; slot++) {
        const cal_value *bound = clip->inputs[slot];
        if (!bound)
            continue;
        float last = (float)(slot == 1 ? grid->type->least : grid->type->most);
        float end = (last - (float)output->params->zero_point) * output->params->scale;
        float number = *cal_parameter_values(bound);
        if ((slot == 1 ? end >= number : end <= number) ||
            cal_grid_level(grid, *output->params, number) != last)
            continue;
        cal_tensor aligned = {
            NULL, CAL_F32, {0}, cal_arena_copy(self->model->arena, &end, 1, sizeof end)};
        cal_node_set_input(
            self->model, clip->node, slot,
            cal_rewriter_constant(self, clip->graph, bound->name, "aligned", aligned));
    }
}

void cal_rewrite_elementwise(cal_rewriter *self)
{
    const cal_plan *plan = self->plan;
    CAL_EACH (op, self->index->ops, self->index->op_count) {
        if (cal_is_clamp(op) && plan->placement->values[op->outputs[0]->id].at_source)
            align_bounds(self, op, plan->scales->quantizers[op->outputs[0]->id]);
        if (plan->network->roles[op->id] != CAL_ROLE_GATED ||
            !plan->placement->ops[op->id].quantized)
            continue;
        size_t slot = !cal_is_activation(op->inputs[0]);
        const cal_quantizer *input = plan->scales->quantizers[op->inputs[slot]->id];
        const cal_value *number = cal_op_input(op, !slot);
        if (cal_node_is(op->node, "HardSigmoid"))
            rewrite_hard_sigmoid(self, op, input);
        else if (number && number->shape.rank <= CAL_MAX(op->inputs[slot]->shape.rank, 1))
            cal_node_set_input(
                self->model, op->node, !slot,
                add_number(self, op, &input->request.grid, *cal_parameter_values(number)));
    }
}
