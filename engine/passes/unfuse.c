/* Takes apart the layers that the runtime's optimiser fused before the model was saved: FusedConv,
 * FusedGemm and FusedMatMul. It fuses again what stays in float. */
#include "engine/passes/pass.h"

/* Ends the node at a new tensor, from which a node of this type makes the old one. */
static cal_node *append(cal_editor *self, const cal_op *op, cal_node *last, const char *op_type,
                        const char *operand)
{
    const char *result = last->output[0];
    const char *inner = cal_edit_tensor(self, op, "inner", &op->outputs[0]->shape);
    cal_node_set_output(self->model, last, 0, inner);
    return cal_graph_add_node(self->model, op->graph, op_type, CAL_NAMES(inner, operand), result);
}

static const struct activation {
    const char *op_type, *attributes[2];
} activations[] = {
    {"Relu", {0}},
    {"Tanh", {0}},
    {"Sigmoid", {0}},
    {"Softplus", {0}},
    {"Softsign", {0}},
    {"Clip", {0}},
    {"LeakyRelu", {"alpha"}},
    {"Elu", {"alpha"}},
    {"ThresholdedRelu", {"alpha"}},
    {"HardSigmoid", {"alpha", "beta"}},
    {"Selu", {"alpha", "gamma"}},
};

static const struct activation *activation_of(const cal_node *node)
{
    CAL_EACH (row, activations, CAL_COUNT(activations))
        if (cal_attr_is_text(node, "activation", row->op_type))
            return row;
    return NULL;
}

/* FusedConv lists the parameters, and FusedGemm names each. */
static void add_activation(cal_editor *self, const cal_op *op, cal_node *last,
                           const struct activation *row)
{
    const Onnx__AttributeProto *listed = cal_attr(op->node, "activation_params");
    size_t count = listed ? listed->n_floats : 0;
    cal_node *node = append(self, op, last, row->op_type, NULL);
    for (size_t i = 0; i < 2; i++) {
        if (cal_equal(row->op_type, "Clip") && i < count)
            cal_node_set_input(
                self->model, node, i + 1,
                cal_edit_floats(self, op, "bound", (cal_shape){0}, &listed->floats[i]));
        if (!row->attributes[i])
            continue;
        CAL_AUTO char *name = cal_format("activation_%s", row->attributes[i]);
        if (i < count || cal_attr(op->node, name))
            cal_attr_set_float(self->model, node, row->attributes[i],
                               i < count ? listed->floats[i] : cal_attr_float(op->node, name, 0));
    }
}

static void make_standard(cal_node *node, char *op_type)
{
    for (const char *const *name = CAL_NAMES("activation", "activation_params", "activation_alpha",
                                             "activation_beta", "activation_gamma");
         *name; name++)
        cal_attr_remove(node, *name);
    node->op_type = op_type;
    node->domain = NULL;
}

static const char *take_apart_activated(cal_editor *self, const cal_op *op, char *op_type)
{
    const struct activation *row = activation_of(op->node);
    if (!row && cal_attr(op->node, "activation"))
        return "its activation is unknown";
    const char *residual = cal_node_input(op->node, 3);
    cal_node *last = residual ? append(self, op, op->node, "Add", residual) : op->node;
    op->node->n_input = cal_node_input(op->node, 2) ? 3 : 2;
    if (row)
        add_activation(self, op, last, row);
    make_standard(op->node, op_type);
    return NULL;
}

/* The factor and the transpose go into the weight. */
static const char *take_apart_product(cal_editor *self, const cal_op *op)
{
    cal_node *node = op->node;
    const cal_value *weight = op->inputs[1];
    if (weight->shape.rank != 2 || cal_attr_int(node, "transA", 0) ||
        cal_attr_int(node, "transBatchA", 0) || cal_attr_int(node, "transBatchB", 0))
        return "it transposes its input, or its weight is no matrix";
    bool transposed = cal_attr_int(node, "transB", 0);
    float factor = cal_attr_float(node, "alpha", 1);
    size_t rows = (size_t)weight->shape.dims[transposed];
    size_t columns = (size_t)weight->shape.dims[!transposed];
    const float *given = cal_parameter_values(weight);
    CAL_AUTO float *values = cal_alloc(rows * columns, sizeof *values);
    for (size_t at = 0; at < rows * columns; at++)
        values[at] = factor * given[transposed ? at % columns * rows + at / columns : at];
    cal_shape shape = {2, {(int64_t)rows, (int64_t)columns}};
    cal_edit_become(self, node, "MatMul",
                    CAL_NAMES(node->input[0], cal_edit_floats(self, op, "weight", shape, values)));
    return NULL;
}

static const char *rewrite(cal_editor *self, const cal_match *match)
{
    const cal_op *op = match->root;
    if (!cal_is_activation(op->inputs[0]) || !cal_is_parameter(op->inputs[1]))
        return "it does not multiply a float32 activation";
    if (cal_equal(op->node->op_type, "FusedMatMul"))
        return take_apart_product(self, op);
    return take_apart_activated(self, op,
                                cal_equal(op->node->op_type, "FusedConv") ? "Conv" : "Gemm");
}

const cal_pass cal_pass_unfuse = {
    .formula = "com.microsoft.FusedConv(x, constant(w), ...) |"
               "com.microsoft.FusedGemm(x, constant(w), ...) |"
               "com.microsoft.FusedMatMul(x, constant(w))",
    .rewrite = rewrite,
};
