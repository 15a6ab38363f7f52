/* Integer arithmetic on an input whose scale is found at run time, so it needs no data. A dense
 * layer is standard ONNX; the other kinds need operators of the runtime's own. */
#include "engine/plan/habits.h"
#include "engine/rewrite/forms/forms.h"
#include "engine/rewrite/operands.h"
#include "engine/rewrite/weights.h"

/* The input's integers, scale and zero point. Layers that read the same tensor share them. */
static const cal_node *quantize_input(cal_rewriter *self, const cal_layer *layer)
{
    const cal_op *op = cal_rewriter_op(self, layer);
    const char *name = op->node->input[layer->weight_slot == 0];
    const char *key = cal_arena_format(self->model->arena, "%p %s", (void *)op->graph, name);
    cal_node *node = cal_map_get(&self->dynamic_inputs, key);
    if (node)
        return node;
    node =
        cal_rewriter_apply(self, op->graph, "DynamicQuantizeLinear", "quantized", CAL_NAMES(name));
    cal_node_set_output(self->model, node, 1, cal_model_fresh_name(self->model, "%s_scale", name));
    cal_node_set_output(self->model, node, 2,
                        cal_model_fresh_name(self->model, "%s_zero_point", name));
    cal_map_put(&self->dynamic_inputs, key, node);
    return node;
}

static const char *refuse_dense(const cal_form_offer *offer)
{
    return cal_network_qdq_layer(offer->network, offer->layer->op)
               ? NULL
               : "it is fused with other operators";
}

void cal_form_emit_product(cal_rewriter *self, const cal_layer *layer, const char *input,
                           const char *factor)
{
    const cal_op *op = cal_rewriter_op(self, layer);
    cal_node_set_input(self->model, op->node, layer->weight_slot == 0, input);
    cal_rewrite_dequantized_weight(self, layer);
    cal_rewrite_bias(self, layer, factor ? CAL_PLACE_BEHIND : CAL_PLACE_APART);
    if (factor)
        cal_rewrite_add_after(self, op, "Mul", factor);
    cal_rewrite_fence_input(self, layer, false);
    cal_rewrite_fence_output(self, layer);
}

/* One scale for a whole tensor has no room for rows of very different lengths. */
static void emit_dense(cal_rewriter *self, const cal_layer *layer)
{
    if (self->plan->layers[layer->id].weights->rotation.uneven && layer->takes_bias) {
        cal_form_rowwise.emit(self, layer);
        return;
    }
    char *const *input = quantize_input(self, layer)->output;
    const cal_node *dequantize =
        cal_rewriter_apply(self, cal_rewriter_op(self, layer)->graph, "DequantizeLinear",
                           "dequantized", CAL_NAMES(input[0], input[1], input[2]));
    cal_form_emit_product(self, layer, dequantize->output[0], NULL);
}

static const char *refuse_fused(const cal_form_offer *offer)
{
    if (offer->recipe->operators != CAL_OPERATORS_ONNXRUNTIME)
        return "its integer kernel needs operators to be onnxruntime";
    bool takes = cal_offers_bytes(offer) && offer->weights->type->dtype == CAL_I8 &&
                 offer->weights->symmetric != CAL_NO && offer->weights->per_channel != CAL_NO;
    return takes ? NULL : "its integer kernel takes symmetric int8 weights, per channel";
}

static const char *refuse_recurrent(const cal_form_offer *offer)
{
    const cal_node *node = offer->layer->op->node;
    if (!cal_node_is(node, "LSTM") || cal_attr_int(node, "layout", 0))
        return "the runtime has an integer kernel only for an LSTM with time first";
    return refuse_fused(offer);
}

/* Adds the weight's scales and zero points in this shape, as two inputs of the node. */
static void add_parameters(cal_rewriter *self, const cal_layer *layer, cal_shape shape,
                           size_t scale_slot, size_t zero_point_slot)
{
    const cal_op *op = cal_rewriter_op(self, layer);
    const cal_weights *weights = self->plan->layers[layer->id].weights;
    cal_scaling scaling = {weights->spec.grid.type, weights->params, shape, 0, 0};
    cal_qdq qdq = cal_qdq_open(self, op->graph, layer->weight->name, &scaling);
    cal_node_set_input(self->model, op->node, scale_slot, qdq.scale);
    cal_node_set_input(self->model, op->node, zero_point_slot, qdq.zero_point);
}

/* DynamicQuantizeLSTM wants each direction's weight transposed, which folds on loading. */
static void emit_recurrent(cal_rewriter *self, const cal_layer *layer)
{
    const cal_op *op = cal_rewriter_op(self, layer);
    const cal_shape *shape = &layer->weight->shape;
    const char *levels =
        cal_rewriter_reshape(self, op->graph, cal_weight_levels(self, layer, false), shape);
    cal_node *swap = cal_rewriter_apply(self, op->graph, "Transpose", "swapped", CAL_NAMES(levels));
    cal_attr_set_ints(self->model, swap, "perm", (int64_t[]){0, 2, 1}, 3);
    cal_node_set_input(self->model, op->node, layer->weight_slot, swap->output[0]);
    size_t first = 6 + 2 * layer->weight_slot;
    add_parameters(self, layer, (cal_shape){2, {shape->dims[0], shape->dims[1]}}, first, first + 1);
    cal_attr_remove(op->node, "layout");
    cal_rewriter_retarget(self, op->node, "DynamicQuantizeLSTM");
}

static const char *refuse_attention(const cal_form_offer *offer)
{
    const cal_op *op = offer->layer->op;
    if (!cal_op_input(op, 2) || cal_op_input(op, 5) || cal_op_input(op, 6) ||
        cal_attr_int(op->node, "do_rotary", 0) || offer->layer->rows % 3 != 0)
        return "QAttention takes a bias, a mask and a past, and nothing else";
    const Onnx__AttributeProto *sizes = cal_attr(op->node, "qkv_hidden_sizes");
    for (size_t i = 0; sizes && i < sizes->n_ints; i++)
        if ((size_t)sizes->ints[i] * 3 != offer->layer->rows)
            return "QAttention takes queries, keys and values of one size";
    return refuse_fused(offer);
}

static void emit_attention(cal_rewriter *self, const cal_layer *layer)
{
    cal_node *node = cal_rewriter_op(self, layer)->node;
    char *const *input = quantize_input(self, layer)->output;
    const char *inputs[] = {input[0],
                            cal_weight_levels(self, layer, false),
                            node->input[2],
                            input[1],
                            NULL,
                            cal_node_input(node, 3),
                            input[2],
                            NULL,
                            cal_node_input(node, 4)};
    for (size_t slot = 0; slot < CAL_COUNT(inputs); slot++)
        cal_node_set_input(self->model, node, slot, inputs[slot]);
    add_parameters(self, layer, (cal_shape){1, {(int64_t)layer->rows}}, 4, 7);
    cal_attr_remove(node, "qkv_hidden_sizes");
    cal_attr_remove(node, "rotary_embedding_dim");
    cal_rewriter_retarget(self, node, "QAttention");
}

static const struct served {
    const cal_kind *kind;
    const char *(*refusal)(const cal_form_offer *offer);
    void (*emit)(cal_rewriter *self, const cal_layer *layer);
} served[] = {
    {&cal_kind_dense, refuse_dense, emit_dense},
    {&cal_kind_recurrent, refuse_recurrent, emit_recurrent},
    {&cal_kind_attention, refuse_attention, emit_attention},
};

static const struct served *row_of(const cal_layer *layer)
{
    CAL_EACH (row, served, CAL_COUNT(served))
        if (row->kind == layer->kind)
            return row;
    return NULL;
}

static const char *refusal(const cal_form_offer *offer)
{
    const struct served *row = row_of(offer->layer);
    if (!offer->layer->weight)
        return "it has no weight";
    return row ? row->refusal(offer) : "the runtime has no such kernel for its kind";
}

double cal_input_readers(const cal_layer *layer)
{
    double readers = 0;
    CAL_EACH (use, layer->input->uses, layer->input->use_count)
        readers += use->op == layer->op || cal_role_of(use->op) == CAL_ROLE_LAYER;
    return readers;
}

static double time_ns(const cal_form_offer *offer, const cal_workload *workload)
{
    const cal_layer *layer = offer->layer;
    const cal_prices *prices = offer->recipe->target->prices;
    double kernel = cal_price_ns(prices, layer->kind->work(layer, workload, true));
    if (!cal_offers_bytes(offer) || layer->weight_slot == 0)
        kernel = cal_form_static.time_ns(offer, workload);
    return kernel + cal_price_pass_ns(prices, CAL_KERNEL_QUANTIZE_DYNAMIC,
                                      cal_workload_values(workload, layer->input)) /
                        cal_input_readers(layer);
}

static bool promises_kernel(const cal_plan *plan, const cal_layer *layer)
{
    return cal_habit_takes_weight(layer, &plan->layers[layer->id].weights->spec);
}

static void emit(cal_rewriter *self, const cal_layer *layer)
{
    row_of(layer)->emit(self, layer);
}

static const cal_move moves[] = {
    {"int8", 0, false}, {"int6", 0, false}, {"int5", 0, false}, {"int4", 0, false}, {0}};

const cal_form_spec cal_form_dynamic = {
    .reason = "it runs in integers, with its input's scale found at run time",
    .refusal = refusal,
    .time_ns = time_ns,
    .promises_kernel = promises_kernel,
    .emit = emit,
    .moves = moves,
    .default_type = CAL_I8,
    .leads_ties = true,
    .input_rounding = CAL_INPUT_ONE_SCALE,
    .scales_input = true,
    .stand_in = CAL_FORM_TABLE,
    .nodes = 4,
    .row_bytes = 1,
};
