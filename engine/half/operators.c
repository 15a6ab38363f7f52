#include "engine/half/operators.h"

#include "engine/graph/edit.h"

#include <string.h>

#define SLOT(number) (1U << (number))
#define RUNTIME "com.microsoft"

static const cal_half_operator operators[] = {
    {CAL_NAMES("Cast", "Concat", "DepthToSpace", "Expand", "Flatten", "Gather", "GatherElements",
               "Identity", "MaxPool", "Pad", "Relu", "Reshape", "Slice", "Split", "Squeeze", "Tile",
               "Transpose", "Unsqueeze", "Where"),
     .role = CAL_HALF_MOVES},
    {CAL_NAMES("GatherBlockQuantized"), RUNTIME, .role = CAL_HALF_MOVES},
    {CAL_NAMES("Resize"), .role = CAL_HALF_MOVES, .float_slots = SLOT(1) | SLOT(2)},
    {CAL_NAMES("Add", "Sub"), .role = CAL_HALF_ADDS, .addends = SLOT(0) | SLOT(1)},
    {CAL_NAMES("Abs", "Clip", "DequantizeLinear", "Div", "Elu", "Erf", "Gelu", "HardSigmoid",
               "HardSwish", "LeakyRelu", "Max", "Min", "Mul", "Neg", "Pow", "PRelu",
               "RMSNormalization", "RotaryEmbedding", "Sigmoid", "SimplifiedLayerNormalization",
               "Softmax", "Tanh"),
     .role = CAL_HALF_COMPUTES},
    {CAL_NAMES("InstanceNormalization", "LayerNormalization"), .role = CAL_HALF_COMPUTES,
     .addends = SLOT(2)},
    {CAL_NAMES("BiasGelu", "FastGelu", "Gelu", "QuickGelu", "RotaryEmbedding",
               "SkipLayerNormalization", "SkipSimplifiedLayerNormalization"),
     RUNTIME, .role = CAL_HALF_COMPUTES},
    {CAL_NAMES("AveragePool", "GlobalAveragePool"), .role = CAL_HALF_AVERAGES},
    {CAL_NAMES("Attention"), .role = CAL_HALF_ATTENDS},
    {CAL_NAMES("GroupQueryAttention", "MultiHeadAttention"), RUNTIME, .role = CAL_HALF_ATTENDS},
    {CAL_NAMES("Conv", "ConvTranspose", "Gemm", "MatMul"), .role = CAL_HALF_PRODUCT,
     .addends = SLOT(2)},
    {CAL_NAMES("MatMulNBits"), RUNTIME, CAL_HALF_PRODUCT, .addends = SLOT(5)},
};

static bool is_float(const cal_value *value)
{
    return value && value->dtype == CAL_F32;
}

/* The cases that a row's operators are not meant for. */
static bool is_exception(const cal_op *op)
{
    const cal_node *node = op->node;
    if (cal_node_is(node, "Cast"))
        return !is_float(op->inputs[0]);
    if (cal_node_is(node, "DequantizeLinear"))
        return !op->inputs[0]->constant;
    /* A computed divisor may be near zero in a few places, which no magnitude shows. */
    if (cal_node_is(node, "Div"))
        return !op->inputs[1]->constant;
    /* A normalization gives its mean and deviation in float32. */
    for (size_t slot = 1; slot < CAL_MIN(node->n_output, 3); slot++)
        if (op->outputs[slot] && strstr(node->op_type, "Normalization"))
            return true;
    return false;
}

const cal_half_operator *cal_half_operator_of(const cal_op *op)
{
    const cal_node *node = op->node;
    if (!node->n_output || !is_float(op->outputs[0]))
        return NULL;
    CAL_EACH (row, operators, CAL_COUNT(operators))
        if ((row->domain ? cal_equal(node->domain, row->domain)
                         : cal_domain_is_default(node->domain)) &&
            cal_is_one_of(node->op_type, row->op_types))
            return is_exception(op) ? NULL : row;
    return NULL;
}

bool cal_half_follows(const cal_half_operator *row, const cal_op *op, size_t slot)
{
    return is_float(op->inputs[slot]) && !(slot < 32 && row->float_slots & SLOT(slot));
}

bool cal_half_needs_exact_input(const cal_op *op)
{
    if (cal_node_is(op->node, "Cast"))
        return op->outputs[0] && op->outputs[0]->dtype != CAL_BOOL &&
               !cal_dtype_is_float(op->outputs[0]->dtype);
    return cal_node_is_any(op->node, CAL_NAMES("Ceil", "Cos", "CumSum", "Floor", "GridSample",
                                               "Mod", "Round", "Sin", "Tan"));
}
