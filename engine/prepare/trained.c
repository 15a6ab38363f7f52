/* Models that have quantized operators. Those from quantization-aware training still have float
 * weights behind QuantizeLinear, which constant folding turns into the integers that they stand
 * for. */
#include "engine/graph/quantizers.h"
#include "engine/prepare/passes.h"

#include <string.h>

static bool is_quantized_operator(const cal_node *node)
{
    const char *type = node->op_type;
    return (cal_domain_is_default(node->domain) || cal_equal(node->domain, "com.microsoft")) &&
           (strstr(type, "uantize") || strstr(type, "QLinear") || strstr(type, "Integer") ||
            strstr(type, "QOrdered") ||
            cal_is_one_of(type, CAL_NAMES("MatMulNBits", "MatMulBnb4", "MatMulFpQ4", "QGemm",
                                          "QAttention", "QMoE")));
}

static cal_status refuse(const cal_node *node, cal_error *err)
{
    return cal_fail(err, CAL_INVALID, "already_quantized",
                    "the model is already quantized: it has a %s node. It can be evaluated, but to "
                    "calibrate, upload the float model that it came from",
                    node->op_type);
}

cal_status cal_refuse_quantized(const cal_model *model, cal_error *err)
{
    CAL_OWNED(cal_index) index = cal_index_create(model);
    CAL_AUTO bool *varies = cal_alloc(index->op_count + 1, sizeof *varies);
    const cal_node *reads_integers = NULL;
    bool rounds_weights = false;
    CAL_EACH (op, index->ops, index->op_count) {
        CAL_EACH (input, op->inputs, op->node->n_input)
            varies[op->id] |= *input && ((*input)->producer ? varies[(*input)->producer->id]
                                                            : !(*input)->constant);
        if (cal_node_quantizes(op->node))
            rounds_weights |= !varies[op->id];
        else if (cal_node_dequantizes(op->node))
            reads_integers = varies[op->id] ? reads_integers : op->node;
        else if (is_quantized_operator(op->node))
            return refuse(op->node, err);
    }
    return reads_integers && !rounds_weights ? refuse(reads_integers, err) : CAL_OK;
}

static bool needs_eight_bits(const cal_value *levels)
{
    const ProtobufCBinaryData *bytes = &levels->constant->raw_data;
    CAL_EACH (level, (const int8_t *)bytes->data, bytes->len)
        if (*level > 64 || *level < -64)
            return true;
    return false;
}

void cal_unsign_trained_weights(cal_model *model)
{
    CAL_OWNED(cal_index) index = cal_index_create(model);
    CAL_EACH (op, index->ops, index->op_count) {
        const cal_value *levels = cal_node_dequantizes(op->node) ? op->inputs[0] : NULL;
        if (levels && levels->constant && levels->dtype == CAL_I8 && needs_eight_bits(levels))
            cal_dequantizer_switch_sign(model, op);
    }
    cal_model_tidy(model);
}
