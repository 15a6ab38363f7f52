/* Stores each quantized layer's weight and bias as integers behind a DequantizeLinear. */
#include "engine/rewrite/qdq.h"

#include <math.h>
#include <string.h>

/* A stored weight that a later layer with the same levels can share. */
typedef struct {
    const cal_layer *layer;
    const char *name;
} stored_weight;

typedef struct {
    stored_weight *items;
    size_t count;
} stored_weights;

static const char *find_stored(const cal_plan *plan, const stored_weights *stored,
                               const cal_layer *layer)
{
    const cal_weights *own = plan->layers[layer->id].weights;
    size_t size_bytes = cal_qtype_packed_bytes(own->spec.grid.type, layer->rows * layer->columns);
    CAL_EACH (item, stored->items, stored->count) {
        const cal_weights *other = plan->layers[item->layer->id].weights;
        if (item->layer->weight == layer->weight && item->layer->op->graph == layer->op->graph &&
            other->spec.grid.type == own->spec.grid.type &&
            memcmp(other->packed, own->packed, size_bytes) == 0)
            return item->name;
    }
    return NULL;
}

static void rewrite_weight(cal_rewriter *self, const cal_layer *layer, stored_weights *stored)
{
    const cal_weights *weights = self->plan->layers[layer->id].weights;
    const cal_op *op = &self->index->ops[layer->op->id];
    const char *stem = layer->weight->name;
    CAL_AUTO cal_qparams *params = cal_weights_laid_out(weights, layer);
    cal_scaling scaling = {weights->spec.grid.type, params, weights->params_shape, weights->axis,
                           weights->spec.group_size};
    cal_qdq qdq = cal_qdq_open(self, op->graph, stem, &scaling);

    const char *integers = NULL;
    if (self->plan->recipe.fold_quantize) {
        integers = find_stored(self->plan, stored, layer);
        cal_tensor tensor = {NULL, scaling.type->dtype, layer->weight->shape, weights->packed};
        if (!integers)
            integers = cal_rewriter_constant(self, op->graph, stem, "quantized", tensor);
        CAL_PUSH(stored->items, stored->count, (stored_weight){layer, integers});
    } else {
        cal_tensor tensor = {NULL, CAL_F32, layer->weight->shape, weights->unfolded};
        const char *floats = weights->unfolded
                                 ? cal_rewriter_constant(self, op->graph, stem, "rounded", tensor)
                                 : stem;
        integers = cal_qdq_add(self, &qdq, "QuantizeLinear", floats,
                               cal_model_fresh_name(self->model, "%s_quantized", stem));
    }
    const char *name = cal_model_fresh_name(self->model, "%s_dequantized", stem);
    cal_node_set_input(self->model, op->node, layer->weight_slot,
                       cal_qdq_add(self, &qdq, "DequantizeLinear", integers, name));
}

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
                       cal_model_fresh_name(self->model, "%s_dequantized", stem));
}

static void add_after(cal_rewriter *self, const cal_op *op, const char *bias)
{
    const char *result = op->node->output[0];
    const char *product = cal_model_fresh_name(self->model, "%s_product", result);
    cal_node_set_output(self->model, op->node, 0, product);
    cal_graph_add_node(self->model, op->graph, "Add", CAL_NAMES(product, bias), result);
}

/* Returns whether the layer is left with a float bias among its own inputs. */
static bool rewrite_bias(cal_rewriter *self, const cal_layer *layer)
{
    const cal_plan *plan = self->plan;
    const cal_layer_plan *planned = &plan->layers[layer->id];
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
    const cal_quantizer *input = plan->scales->quantizers[layer->input->id];
    bool integer =
        finite && cal_bias_is_integer(&plan->recipe, layer, input, &planned->weights->spec);
    const char *name = stem;
    if (integer)
        name = add_integer_bias(self, layer, op->graph, stem, values);
    else if (planned->bias_shift)
        name = cal_rewriter_constant(
            self, op->graph, stem, "corrected",
            (cal_tensor){NULL, CAL_F32, {1, {(int64_t)layer->output_channels}}, values});

    /* A dynamic scale cannot be built into a bias, and a Gemm with a float one runs in float. */
    bool dynamic_gemm =
        plan->recipe.activations.form == CAL_FORM_DYNAMIC && cal_node_is(op->node, "Gemm");
    if (dynamic_gemm || cal_node_is(op->node, "MatMul")) {
        op->node->n_input = 2;
        add_after(self, op, name);
        return false;
    }
    cal_node_set_input(self->model, op->node, layer->bias_slot, name);
    return !integer && layer->bias_op == layer->op;
}

static bool comes_dequantized(const cal_plan *plan, const cal_value *value)
{
    while (!plan->placement->values[value->id].at_source && value->producer &&
           cal_role_moves_data(plan->network->roles[value->producer->id]))
        value = value->producer->inputs[0];
    return plan->placement->values[value->id].at_source;
}

/* ONNX Runtime fuses these into kernels that then refuse their scales or zero points. */
static bool misleads_runtime(const cal_layer *layer, const cal_weight_spec *spec)
{
    return spec->grid.type->is_float || spec->grid.type->bits < 4 ||
           (spec->grid.type->bits == 8 &&
            (spec->group_size || (layer->is_conv && spec->per_channel && !spec->grid.symmetric)));
}

/* ONNX Runtime quantizes, per tensor and unasked, the float weight or bias of a layer that stands
 * between a DequantizeLinear and a QuantizeLinear. */
static void fence_input(cal_rewriter *self, const cal_layer *layer)
{
    const cal_op *op = &self->index->ops[layer->op->id];
    size_t slot = layer->weight && layer->weight_slot == 0;
    if (self->plan->recipe.target->onnxruntime_cpu)
        cal_node_set_input(self->model, op->node, slot,
                           cal_rewriter_fence(self, op->graph, op->node->input[slot]));
}

void cal_rewrite_layers(cal_rewriter *self)
{
    const cal_plan *plan = self->plan;
    stored_weights stored = {0};
    CAL_EACH (layer, plan->network->layers, plan->network->layer_count) {
        const cal_weights *weights = plan->layers[layer->id].weights;
        if (!weights) {
            if (layer->weight && comes_dequantized(plan, layer->input))
                fence_input(self, layer);
            continue;
        }
        rewrite_weight(self, layer, &stored);
        bool float_bias = rewrite_bias(self, layer);
        const cal_value_place *values = plan->placement->values;
        bool sandwiched = float_bias &&
                          values[plan->placement->ops[layer->op->id].end->id].quantized &&
                          cal_recipe_is_static(&plan->recipe);
        if (values[layer->input->id].quantized &&
            (sandwiched || misleads_runtime(layer, &weights->spec)))
            fence_input(self, layer);
    }
    free(stored.items);
}
