#include "engine/price/passes.h"

#include "engine/base/text.h"
#include "engine/graph/edit.h"

/* An operator that has no row is one PASS over its output, and a third of that on bytes. */
static const struct pass {
    const char *op_type;
    cal_kernel in_float, in_integers;
    double passes;   /* in float */
    bool joins_conv; /* a float Conv before it takes it in */
} passes[] = {
    {"Add", CAL_KERNEL_PASS, CAL_KERNEL_ADD_INTEGER, 1, true},
    {"Mul", CAL_KERNEL_PASS, CAL_KERNEL_MUL_INTEGER, 1, false},
    {"Relu", CAL_KERNEL_PASS, CAL_KERNEL_PASS, 1, true},
    {"Clip", CAL_KERNEL_PASS, CAL_KERNEL_PASS, 1, true},
    {"LeakyRelu", CAL_KERNEL_PASS, CAL_KERNEL_LOOKUP_INTEGER, 1, true},
    {"HardSigmoid", CAL_KERNEL_PASS, CAL_KERNEL_ADD_INTEGER, 1, true},
    {"Sigmoid", CAL_KERNEL_SIGMOID, CAL_KERNEL_LOOKUP_INTEGER, 1, false},
    {"AveragePool", CAL_KERNEL_PASS, CAL_KERNEL_LOOKUP_INTEGER, 1, false},
    {"Tanh", CAL_KERNEL_SIGMOID, CAL_KERNEL_PASS, 1, false},
    {"Erf", CAL_KERNEL_SIGMOID, CAL_KERNEL_PASS, 2, false},
    {"Gelu", CAL_KERNEL_SIGMOID, CAL_KERNEL_PASS, 3, false},
    {"Softmax", CAL_KERNEL_SIGMOID, CAL_KERNEL_PASS, 2, false},
    {"LayerNormalization", CAL_KERNEL_PASS, CAL_KERNEL_PASS, 5, false},
    {"InstanceNormalization", CAL_KERNEL_PASS, CAL_KERNEL_PASS, 3, false},
};

static bool follows_conv(const cal_op *op)
{
    bool follows = false;
    CAL_EACH (input, op->inputs, op->node->n_input)
        follows |= *input && (*input)->producer && cal_value_sole_reader(*input) &&
                   cal_node_is((*input)->producer->node, "Conv");
    return follows;
}

double cal_price_operator_ns(const cal_prices *prices, const cal_workload *workload,
                             const cal_op *op, bool integer)
{
    const cal_value *result = op->node->n_output ? op->outputs[0] : NULL;
    if (!result || result->dtype != CAL_F32 ||
        cal_node_is_any(op->node, CAL_NAMES("Reshape", "Flatten", "Squeeze", "Unsqueeze",
                                            "Identity", "If", "Loop", "Scan")))
        return 0;
    bool pools =
        cal_node_is_any(op->node, CAL_NAMES("MaxPool", "AveragePool", "GlobalAveragePool"));
    double values = cal_workload_values(workload, pools ? cal_op_input(op, 0) : result);
    CAL_EACH (row, passes, CAL_COUNT(passes)) {
        if (!cal_node_is(op->node, row->op_type))
            continue;
        if (integer)
            return cal_price_pass_ns(prices, row->in_integers, values);
        return row->joins_conv && follows_conv(op)
                   ? 0
                   : cal_price_pass_ns(prices, row->in_float, row->passes * values);
    }
    return cal_price_pass_ns(prices, CAL_KERNEL_PASS, integer ? values / 3 : values);
}

double cal_price_crossing_ns(const cal_prices *prices, const cal_workload *workload,
                             const cal_value *value, bool to_integers)
{
    const cal_tensor_size *size = cal_map_get(&workload->sizes, value->name);
    int rank = size && size->shape.rank >= 0 ? size->shape.rank : value->shape.rank;
    double values = cal_workload_values(workload, value);
    double time = cal_price_pass_ns(
        prices, to_integers ? CAL_KERNEL_QUANTIZE : CAL_KERNEL_DEQUANTIZE, values);
    bool by_conv = rank >= 4 || (value->producer && cal_node_is(value->producer->node, "Conv"));
    CAL_EACH (use, value->uses, value->use_count)
        by_conv |= cal_node_is(use->op->node, "Conv");
    if (by_conv)
        time += cal_price_pass_ns(prices, CAL_KERNEL_TRANSPOSE, values);
    if (rank == 4 && value->producer && !value->is_output)
        time += cal_price_pass_ns(prices, CAL_KERNEL_REORDER, values) / 2;
    return time;
}

double cal_price_rotation_ns(const cal_prices *prices, double values, size_t side)
{
    /* The matrix stays in the cache, so its product is quicker than a layer's. Two Reshapes and a
     * Shape come with it. */
    cal_work mixing = {CAL_KERNEL_DENSE,
                       {.calls = 3, .multiply_adds = 0.6 * values * (double)side}};
    return cal_price_pass_ns(prices, CAL_KERNEL_PASS, 0.7 * values) +
           (side > 1 ? cal_price_ns(prices, mixing) +
                           cal_price_pass_ns(prices, CAL_KERNEL_PASS, values / 2)
                     : 0);
}

double cal_price_decoding_ns(double multiply_adds, int weight_bits)
{
    /* It is taken to write a token for every eight that it reads. */
    static const double written_share = 0.125, byte_ns = 0.08;
    return written_share * multiply_adds * weight_bits / 8 * byte_ns;
}
