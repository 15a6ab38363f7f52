#include "engine/rewrite/operands.h"

#include "engine/plan/habits.h"

#include <math.h>

static const char *add_integer_bias(cal_rewriter *self, const cal_layer *layer, cal_graph *graph,
                                    const char *stem, const float *values)
{
    const cal_weights *weights = self->plan->layers[layer->id].weights;
    float input_scale = self->plan->scales->quantizers[layer->input->id]->params->scale;
    size_t channels = layer->output_channels, count = weights->row_params ? channels : 1;
    CAL_AUTO cal_qparams *params = cal_alloc(count, sizeof *params);
    for (size_t i = 0; i < count; i++)
        params[i].scale =
            fmaxf(input_scale * cal_weights_row(weights, i % layer->rows)->scale, 1e-37F);
    /* Integer kernels need the product of the scales, which widening the weight's has made room
     * for. With 16 bits or a new bias it may still not fit, and then the value comes first. */
    for (size_t i = 0; i < channels; i++)
        params[i % count].scale = fmaxf(params[i % count].scale, fabsf(values[i]) / 2.1e9F);
    int32_t *levels = cal_arena_alloc(self->model->arena, channels, sizeof *levels);
    for (size_t i = 0; i < channels; i++)
        levels[i] = (int32_t)rint((double)values[i] / params[i % count].scale);

    cal_shape shape = {1, {(int64_t)channels}};
    cal_scaling scaling = {cal_qtype_of(CAL_I32), params,
                           weights->row_params ? shape : (cal_shape){0}, 0, 0};
    cal_qdq qdq = cal_qdq_open(self, graph, stem, &scaling);
    const char *integers = cal_rewriter_constant(self, graph, stem, "quantized",
                                                 (cal_tensor){NULL, CAL_I32, shape, levels});
    return cal_qdq_add(self, &qdq, "DequantizeLinear", integers,
                       cal_model_fresh_name(self->model, "%s_dequantized", stem))
        ->output[0];
}

void cal_rewrite_add_after(cal_rewriter *self, const cal_op *op, const char *op_type,
                           const char *operand)
{
    const char *result = op->node->output[0];
    const char *product = cal_model_fresh_name(self->model, "%s_product", result);
    cal_node_set_output(self->model, op->node, 0, product);
    cal_graph_add_node(self->model, op->graph, op_type, CAL_NAMES(product, operand), result);
}

const char *cal_rewrite_adder(const cal_rewriter *self, const cal_layer *layer)
{
    return cal_habit_merges_add(&self->plan->recipe, layer) ? "Sum" : "Add";
}

bool cal_rewrite_bias(cal_rewriter *self, const cal_layer *layer, cal_bias_place place)
{
    bool apart = place != CAL_PLACE_INSIDE;
    const char *adder =
        place == CAL_PLACE_APART && cal_node_is(cal_rewriter_op(self, layer)->node, "MatMul")
            ? cal_rewrite_adder(self, layer)
            : "Add";
    const cal_plan *plan = self->plan;
    const cal_layer_plan *planned = &plan->layers[layer->id];
    const cal_op *reader = cal_value_sole_reader(cal_rewriter_op(self, layer)->outputs[0]);
    if (reader && cal_node_is(reader->node, "Add") && !plan->placement->ops[reader->id].quantized)
        reader->node->op_type = (char *)adder;
    if (!layer->bias && !planned->bias_shift)
        return cal_op_input(layer->op, 2) != NULL;
    float *values = cal_arena_alloc(self->model->arena, layer->output_channels, sizeof *values);
    bool finite = true;
    for (size_t i = 0; i < layer->output_channels; i++) {
        values[i] = (layer->bias ? cal_parameter_values(layer->bias)[i] : 0) +
                    (planned->bias_shift ? planned->bias_shift[i] : 0);
        finite &= isfinite(values[i]) != 0;
    }

    const cal_op *op = &self->index->ops[layer->bias_op->id];
    const char *stem = layer->bias ? layer->bias->name
                                   : cal_model_fresh_name(self->model, "%s_bias", op->node->name);
    const cal_quantizer *input = cal_plan_input(plan, layer);
    bool integer =
        finite && cal_bias_is_integer(&plan->recipe, layer, input, &planned->weights->spec);
    const char *name = stem;
    if (integer)
        name = add_integer_bias(self, layer, op->graph, stem, values);
    else if (planned->bias_shift)
        name = cal_rewriter_constant(
            self, op->graph, stem, "corrected",
            (cal_tensor){NULL, CAL_F32, {1, {(int64_t)layer->output_channels}}, values});

    if (layer->bias_op == layer->op && (apart || cal_node_is(op->node, "MatMul"))) {
        op->node->n_input = 2;
        cal_rewrite_add_after(self, op, adder, name);
        return false;
    }
    cal_node_set_input(self->model, op->node, layer->bias_slot, name);
    return !integer && layer->bias_op == layer->op;
}

void cal_rewrite_fence_input(cal_rewriter *self, const cal_layer *layer, bool float_bias)
{
    const cal_op *op = cal_rewriter_op(self, layer);
    size_t slot = layer->weight_slot == 0;
    if (cal_habit_fences_input(self->plan, layer, float_bias))
        cal_node_set_input(self->model, op->node, slot,
                           cal_rewriter_fence(self, op->graph, op->node->input[slot]));
}

void cal_rewrite_fence_output(cal_rewriter *self, const cal_layer *layer)
{
    const cal_op *op = cal_rewriter_op(self, layer);
    bool read_directly = cal_equal(op->node->output[0], layer->op->outputs[0]->name);
    if (read_directly && cal_habit_fences_output(self->plan, layer))
        cal_rewrite_add_after(self, op, "Sum", NULL);
}
