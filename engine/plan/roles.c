#include "engine/plan/roles.h"

#include "engine/graph/edit.h"

#include <math.h>
#include <string.h>

bool cal_is_activation(const cal_value *value)
{
    return value && !value->constant && !value->replaceable && value->dtype == CAL_F32;
}

bool cal_is_parameter(const cal_value *value)
{
    return value && value->constant && value->dtype == CAL_F32 && value->shape.rank >= 0 &&
           cal_shape_count(&value->shape) > 0;
}

static bool is_absent_or_parameter(const cal_value *value)
{
    return !value || cal_is_parameter(value);
}

bool cal_is_clamp(const cal_op *op)
{
    return cal_node_is(op->node, "Relu") ||
           (cal_node_is(op->node, "Clip") && is_absent_or_parameter(cal_op_input(op, 1)) &&
            is_absent_or_parameter(cal_op_input(op, 2)));
}

bool cal_role_computes(cal_role role)
{
    return role == CAL_ROLE_CHEAP || role == CAL_ROLE_GATED;
}

bool cal_role_moves_data(cal_role role)
{
    return role >= CAL_ROLE_RESHAPE;
}

size_t cal_data_input_count(const cal_op *op)
{
    if (cal_node_is(op->node, "Concat"))
        return op->node->n_input;
    bool binary = cal_node_is_any(
        op->node, CAL_NAMES("Add", "Mul", "Conv", "ConvTranspose", "Gemm", "MatMul"));
    return CAL_MIN(op->node->n_input, binary ? 2U : 1U);
}

/* Zero is on every grid; another padding value may not be. */
static bool pads_with_zero(const cal_op *op)
{
    const cal_value *fill = cal_op_input(op, 2);
    if (!cal_is_parameter(fill))
        return !fill;
    cal_tensor tensor = cal_initializer_view(fill->constant);
    return cal_tensor_at(&tensor, 0) == 0;
}

static bool resizes_within_range(const cal_node *node)
{
    return !cal_attr_is_text(node, "mode", "cubic") && !cal_attr_int(node, "antialias", 0) &&
           !cal_attr_is_text(node, "coordinate_transformation_mode", "tf_crop_and_resize");
}

static cal_role role_by_type(const cal_op *op)
{
    const cal_node *node = op->node;
    if (cal_node_is_any(node,
                        CAL_NAMES("Add", "Mul", "AveragePool", "GlobalAveragePool", "LeakyRelu")))
        return CAL_ROLE_CHEAP;
    if (cal_node_is_any(node, CAL_NAMES("Sigmoid", "HardSigmoid")))
        return CAL_ROLE_GATED;
    if (cal_node_is_any(node, CAL_NAMES("Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze",
                                        "Identity", "DepthToSpace", "SpaceToDepth")))
        return CAL_ROLE_RESHAPE;
    if (cal_node_is_any(node, CAL_NAMES("MaxPool", "Slice", "Concat")))
        return CAL_ROLE_SELECT;
    if (cal_node_is_any(node, CAL_NAMES("Split", "Gather", "Expand", "Tile")) ||
        (cal_node_is(node, "Pad") && pads_with_zero(op)) ||
        (cal_node_is(node, "Resize") && resizes_within_range(node)))
        return CAL_ROLE_CARRY;
    return CAL_ROLE_FLOAT;
}

/* One number goes into eight bits without loss. */
static bool has_scalar_operand(const cal_op *op)
{
    if (!cal_node_is_any(op->node, CAL_NAMES("Add", "Mul")) || op->node->n_input != 2)
        return false;
    size_t slot = cal_is_parameter(op->inputs[1]);
    const cal_value *scalar = op->inputs[slot];
    if (!cal_is_parameter(scalar) || cal_shape_count(&scalar->shape) != 1)
        return false;
    cal_tensor tensor = cal_initializer_view(scalar->constant);
    return isnormal((float)cal_tensor_at(&tensor, 0) / 255) &&
           cal_is_activation(op->inputs[!slot]) && cal_is_activation(op->outputs[0]);
}

cal_role cal_role_of(const cal_op *op)
{
    const cal_node *node = op->node;
    if (cal_node_is_any(node, CAL_NAMES("Conv", "ConvTranspose", "Gemm", "MatMul")))
        return CAL_ROLE_LAYER;
    if (cal_node_is_any(node, CAL_NAMES("Shape", "Size")))
        return CAL_ROLE_SHAPE;
    if (has_scalar_operand(op))
        return CAL_ROLE_GATED;
    for (size_t slot = 0; slot < cal_data_input_count(op); slot++)
        if (!cal_is_activation(op->inputs[slot]))
            return CAL_ROLE_FLOAT;
    for (size_t slot = 0; slot < node->n_output; slot++)
        if (!cal_is_activation(op->outputs[slot]))
            return CAL_ROLE_FLOAT;
    return role_by_type(op);
}

bool cal_is_elementwise(const cal_op *op)
{
    return cal_node_is_any(op->node,
                           CAL_NAMES("Add", "Sub", "Mul", "Div", "Pow", "Max", "Min", "Sum", "Neg",
                                     "Abs", "Sqrt", "Reciprocal", "Exp", "Log", "Erf", "Tanh",
                                     "Sigmoid", "HardSigmoid", "HardSwish", "Relu", "LeakyRelu",
                                     "Elu", "Gelu", "Softplus", "Mish", "Clip", "Identity"));
}

static bool makes_data(const cal_node *node)
{
    CAL_EACH (attribute, node->attribute, node->n_attribute)
        if ((*attribute)->g)
            return true;
    return !strncmp(node->op_type, "Random", strlen("Random"));
}

void cal_trace_data(const cal_index *index, bool *marked)
{
    CAL_EACH (op, index->ops, index->op_count) {
        bool any = makes_data(op->node);
        CAL_EACH (input, op->inputs, op->node->n_input)
            any |= *input && marked[(*input)->id];
        CAL_EACH (output, op->outputs, op->node->n_output)
            if (*output)
                marked[(*output)->id] = any && cal_role_of(op) != CAL_ROLE_SHAPE;
    }
}
