#include "engine/graph/quantizers.h"

#include "engine/graph/edit.h"

static bool is_quantizer(const cal_node *node, const char *op_type)
{
    return cal_equal(node->op_type, op_type) && node->n_input >= 2 && *node->input[0] &&
           (cal_domain_is_default(node->domain) || cal_equal(node->domain, "com.microsoft"));
}

bool cal_node_quantizes(const cal_node *node)
{
    return is_quantizer(node, "QuantizeLinear");
}

bool cal_node_dequantizes(const cal_node *node)
{
    return is_quantizer(node, "DequantizeLinear");
}

const cal_op *cal_dequantizer_of(const cal_value *value)
{
    const cal_op *op = value ? value->producer : NULL;
    if (op && cal_node_is_any(op->node, CAL_NAMES("Transpose", "Reshape", "Flatten")))
        return cal_dequantizer_of(cal_op_input(op, 0));
    return op && cal_node_dequantizes(op->node) ? op : NULL;
}

/* `value` is NULL for a zero point that was left out, and so is zero. */
static void switch_operand(cal_model *model, const cal_op *op, size_t slot, const cal_value *value,
                           cal_shape shape)
{
    size_t count = cal_shape_count(&shape);
    uint8_t *bytes = cal_arena_alloc(model->arena, count + 1, 1);
    for (size_t i = 0; i < count; i++)
        bytes[i] = (value ? value->constant->raw_data.data[i] : 0) ^ 0x80;
    cal_dtype dtype = op->inputs[0]->dtype == CAL_I8 ? CAL_U8 : CAL_I8;
    cal_tensor tensor = {cal_model_fresh_name(model, "%s/%s", op->inputs[value ? slot : 1]->name,
                                              cal_dtype_name(dtype)),
                         dtype, shape, bytes};
    cal_graph_add_initializer(model, op->graph, &tensor);
    cal_node_set_input(model, op->node, slot, tensor.name);
}

void cal_dequantizer_switch_sign(cal_model *model, const cal_op *op)
{
    const cal_value *levels = op->inputs[0], *scale = op->inputs[1], *zero = cal_op_input(op, 2);
    if (!scale || !scale->constant || (zero && (!zero->constant || zero->dtype != levels->dtype)))
        return;
    switch_operand(model, op, 0, levels, levels->shape);
    switch_operand(model, op, 2, zero, zero ? zero->shape : scale->shape);
}
