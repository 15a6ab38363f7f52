/* In a gated block, the last layer reads activation(gate) * up. The factors of its rotation go into
 * the scales of `up`, by a Mul of constants that the runtime folds as it loads.
 *
 * That saves a fiftieth of a decoding step. But `up` then has no result of its own for sensitivity
 * to measure, so it is done only for onnxruntime-genai, where the time counts most. */
#include "engine/passes/pieces.h"

static const char *rewrite(cal_editor *self, const cal_match *match)
{
    const cal_value *factors = cal_match_value(match, "factors");
    const cal_value *scales = cal_match_value(match, "scales");
    const cal_op *up = cal_match_op(match, "up"), *weight = cal_match_op(match, "weight");
    /* MatMulNBits has its output channels first, and DequantizeLinear has them last. */
    if (!cal_is_parameter(factors) || factors->shape.rank != 1 ||
        cal_edit_fixed_length(self, scales, weight ? -1 : 0) != factors->shape.dims[0] ||
        cal_edit_sizes(self, scales)->shape.count != (weight ? 1 : 2))
        return "the layer has not one scale, or one row of them, for each factor";
    const char *by_channel = factors->name;
    if (!weight)
        by_channel = cal_edit_apply(self, "Reshape",
                                    CAL_NAMES(by_channel, cal_edit_ints(self, CAL_INTS(-1, 1))));
    const char *scaled = cal_edit_apply(self, "Mul", CAL_NAMES(scales->name, by_channel));
    cal_node *product = cal_edit_copy(self, up->node, up->node->input[0]);
    if (weight) {
        cal_node *dequantize = cal_edit_copy(self, weight->node, weight->node->input[0]);
        cal_node_set_input(self->model, dequantize, 1, scaled);
        cal_node_set_input(self->model, product, 1, dequantize->output[0]);
        cal_edit_record(self, weight->node, dequantize);
    } else {
        cal_node_set_input(self->model, product, 2, scaled);
    }
    cal_edit_record(self, up->node, product);
    cal_edit_become(self, match->root->node, "Mul",
                    CAL_NAMES(cal_match_name(match, "gate"), product->output[0]));
    return NULL;
}

static const char *refusal(const cal_pass_job *job)
{
    return job->recipe->target->genai ? NULL : "the target is not genai";
}

const cal_pass cal_pass_gated_factors = {
    .refusal = refusal,
    .formula = "Mul(Mul(gate, up), constant(factors));"
               "up = MatMul(_, weight) | com.microsoft.MatMulNBits(_, _, scales) |"
               "     com.microsoft.MatMulNBits(_, _, scales, _);"
               "weight = DequantizeLinear{axis=1}(_, scales, ...)",
    .rewrite = rewrite,
};
