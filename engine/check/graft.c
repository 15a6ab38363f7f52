/* No form is known here. A layer is its own node, and the nodes that quantization added between it
 * and the tensors that the float model has too. */
#include "engine/check/graft.h"

#include "engine/base/text.h"
#include "engine/graph/edit.h"
#include "engine/graph/store.h"

typedef struct {
    const cal_graft_pair *pair;
    const cal_op *layer, *twin;
    cal_model *model;
    cal_graph *graph; /* the twin's, in `model` */
    cal_map copies;   /* the names that the quantized model's tensors have in `model` */
} graft;

static void graft_clear(graft *self)
{
    cal_map_clear(&self->copies);
}

cal_graft_pair cal_graft_pair_create(const cal_index *floating, const cal_index *quantized)
{
    cal_graft_pair pair = {.floating = floating, .quantized = quantized};
    CAL_EACH (op, floating->ops, floating->op_count)
        cal_map_put(&pair.operators, op->node->name, op);
    return pair;
}

void cal_graft_pair_clear(cal_graft_pair *pair)
{
    cal_map_clear(&pair->operators);
}

static bool is_operator(const cal_op *op, const char *op_type)
{
    return op && cal_equal(op->node->op_type, op_type); /* of any domain */
}

static bool is_added(const cal_graft_pair *pair, const cal_op *op)
{
    return op && !(op->node->name && cal_map_has(&pair->operators, op->node->name));
}

/* Another tool may give a rounded weight the name of the float one. */
static bool is_shared(const cal_graft_pair *pair, const cal_value *value)
{
    const cal_value *own = cal_index_find(pair->floating, value->name);
    return own && !own->constant && !value->constant;
}

static bool is_rounded(const cal_graft_pair *pair, const cal_value *value, cal_map *seen)
{
    if (!value || is_shared(pair, value) || cal_map_has(seen, value->name))
        return false;
    cal_map_put(seen, value->name, NULL);
    if (value->constant)
        return cal_dtype_bits((int)value->dtype) <= 16 &&
               !cal_index_find(pair->floating, value->name);
    const cal_op *op = is_added(pair, value->producer) ? value->producer : NULL;
    bool rounded = is_operator(op, "DequantizeLinear");
    for (size_t slot = 0; op && !rounded && slot < op->node->n_input; slot++)
        rounded = is_rounded(pair, op->inputs[slot], seen);
    return rounded;
}

bool cal_graft_is_quantized(const cal_graft_pair *pair, const cal_op *layer)
{
    CAL_SCOPED(cal_map) seen = {0};
    CAL_EACH (input, layer->inputs, layer->node->n_input)
        if (is_rounded(pair, *input, &seen))
            return true;
    return false;
}

static const char *copy_value(graft *self, const cal_value *value, const char *plain);

/* The tensor that an added node makes of this one, on the way to a tensor that both models have. */
static const cal_value *step_forward(const cal_graft_pair *pair, const cal_value *value)
{
    CAL_EACH (use, value->uses, is_shared(pair, value) ? 0 : value->use_count)
        if (is_added(pair, use->op) && use->op->node->n_output && use->op->id > value->producer->id)
            return use->op->outputs[0];
    return NULL;
}

/* A Sum of one input is how the rewriter keeps the runtime from fusing across a tensor. */
static bool is_fence(const cal_op *op)
{
    return is_operator(op, "Sum") && op->node->n_input == 1;
}

/* A corrected bias would answer for errors made elsewhere. But the twin's bias is another one if
 * preparation folded something into it that the quantized model still computes after the layer. */
static bool keeps_float_bias(const graft *self, const cal_op *op, size_t slot)
{
    if (op != self->layer || slot != 2 || !op->outputs[0] ||
        !cal_node_is_any(op->node, CAL_NAMES("Conv", "ConvTranspose", "Gemm")))
        return false;
    for (const cal_value *value = op->outputs[0]; (value = step_forward(self->pair, value));)
        if (!is_fence(value->producer) && !is_operator(value->producer, "QuantizeLinear") &&
            !is_operator(value->producer, "DequantizeLinear"))
            return false;
    return true;
}

/* `plain` is the float tensor to read where the names of the two models do not meet. */
static cal_node *copy_node(graft *self, const cal_op *op, const char *plain)
{
    cal_node *node = cal_message_clone(self->model->arena, op->node);
    node->name = cal_model_fresh_name(self->model, "graft");
    for (size_t slot = 0; slot < node->n_input; slot++) {
        const char *own = op == self->layer ? cal_node_input(self->twin->node, slot) : NULL;
        if (keeps_float_bias(self, op, slot))
            cal_node_set_input(self->model, node, slot, own ? own : "");
        else if (op->inputs[slot])
            cal_node_set_input(self->model, node, slot,
                               copy_value(self, op->inputs[slot], own ? own : plain));
    }
    for (size_t slot = 0; slot < node->n_output; slot++)
        if (op->outputs[slot]) {
            node->output[slot] = cal_model_fresh_name(self->model, "graft");
            cal_map_put(&self->copies, op->outputs[slot]->name, node->output[slot]);
        }
    CAL_APPEND(self->model, self->graph, node, node);
    return node;
}

/* Integers that come from another layer are the float tensor, rounded on the reader's grid. */
static void imply_quantizer(graft *self, cal_node *dequantize)
{
    cal_node *quantize = cal_message_clone(self->model->arena, dequantize);
    quantize->op_type = "QuantizeLinear";
    quantize->name = quantize->output[0] = cal_model_fresh_name(self->model, "graft");
    CAL_APPEND(self->model, self->graph, node, quantize);
    cal_node_set_input(self->model, dequantize, 0, quantize->output[0]);
}

static const char *copy_value(graft *self, const cal_value *value, const char *plain)
{
    if (cal_map_has(&self->copies, value->name))
        return cal_map_get(&self->copies, value->name);
    if (value->constant) {
        cal_tensor view = cal_initializer_view(value->constant);
        view.name = cal_model_fresh_name(self->model, "graft");
        cal_map_put(&self->copies, value->name, (char *)view.name);
        return cal_graph_add_initializer(self->model, self->graph, &view)->name;
    }
    if (is_shared(self->pair, value))
        return value->name;
    const cal_op *op = value->producer;
    if (!is_added(self->pair, op))
        return plain;
    cal_map_put(&self->copies, value->name, (char *)plain); /* ends a cycle */
    cal_node *node = copy_node(self, op, plain);
    if (is_operator(op, "DequantizeLinear") && op->inputs[0] &&
        cal_index_find(self->pair->floating, node->input[0]))
        imply_quantizer(self, node);
    return cal_map_get(&self->copies, value->name);
}

/* The DequantizeLinear that ends the value's rounding, if it is rounded at once. */
static const cal_op *rounding_after(const cal_value *value)
{
    const cal_op *next = cal_value_sole_reader(value);
    if (is_fence(next) && next->outputs[0])
        next = cal_value_sole_reader(next->outputs[0]);
    if (!is_operator(next, "QuantizeLinear") || !next->outputs[0])
        return NULL;
    CAL_EACH (use, next->outputs[0]->uses, next->outputs[0]->use_count)
        if (is_operator(use->op, "DequantizeLinear") && use->op->outputs[0])
            return use->op;
    return NULL;
}

static const char *copy_output(graft *self, const cal_value *result)
{
    const char *plain = self->twin->node->input[0];
    for (const cal_value *next = result; (next = step_forward(self->pair, next));)
        result = is_operator(next->producer, "QuantizeLinear") ? result : next;
    if (result->producer != self->layer)
        copy_node(self, result->producer, plain);
    const cal_op *after = rounding_after(result);
    return after ? copy_node(self, after, plain)->output[0]
                 : cal_map_get(&self->copies, result->name);
}

cal_model *cal_graft(const cal_graft_pair *pair, const cal_model *floating, const cal_op *layer)
{
    const cal_op *twin = cal_map_get(&pair->operators, layer->node->name);
    cal_model *model = cal_model_clone(floating);
    CAL_OWNED(cal_index) index = cal_index_create(model);
    const cal_op *replaced = index->ops;
    while (!cal_equal(replaced->node->name, twin->node->name))
        replaced++;
    CAL_SCOPED(graft) self = {pair, layer, twin, model, replaced->graph, {0}};
    copy_node(&self, layer, twin->node->input[0]);
    for (size_t slot = 0; slot < CAL_MIN(twin->node->n_output, layer->node->n_output); slot++)
        if (twin->outputs[slot] && layer->outputs[slot]) {
            replaced->node->output[slot] = cal_model_fresh_name(model, "replaced");
            cal_graph_add_node(model, self.graph, "Identity",
                               CAL_NAMES(copy_output(&self, layer->outputs[slot])),
                               twin->outputs[slot]->name);
        }
    cal_model_tidy(model);
    return model;
}

cal_model *cal_graft_result(const cal_graft_pair *pair, const cal_model *floating,
                            const cal_value *result)
{
    cal_model *model = cal_model_clone(floating);
    CAL_OWNED(cal_index) index = cal_index_create(model);
    const cal_op *replaced = cal_index_find(index, result->name)->producer;
    CAL_SCOPED(graft) self = {pair, NULL, NULL, model, replaced->graph, {0}};
    copy_node(&self, result->producer, replaced->node->input[0]);
    replaced->node->output[0] = cal_model_fresh_name(model, "replaced");
    cal_graph_add_node(model, self.graph, "Identity",
                       CAL_NAMES(cal_map_get(&self.copies, result->name)), result->name);
    cal_model_tidy(model);
    return model;
}
