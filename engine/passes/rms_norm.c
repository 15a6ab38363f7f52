/* RMS norm as one operator. The runtime fuses only some of its spellings by itself. */
#include "engine/passes/pieces.h"
#include "engine/passes/refusals.h"

static const char *rewrite(cal_editor *self, const cal_match *match)
{
    const cal_value *x = cal_match_value(match, "x"), *gain = cal_match_value(match, "gain");
    if (x->dtype != CAL_F32 || gain->shape.rank != 1 ||
        gain->shape.dims[0] != cal_edit_fixed_length(self, x, -1))
        return "the gain is not one float32 for each channel";
    cal_node *node = cal_edit_become(self, match->root->node, "RMSNormalization",
                                     CAL_NAMES(x->name, gain->name));
    cal_attr_set_float(self->model, node, "epsilon", (float)cal_match_number(match, "epsilon", 0));
    self->opset = CAL_TRANSFORMER_OPSET;
    return NULL;
}

const cal_pass cal_pass_rms_norm = {
    .refusal = cal_unless_cpu_decoder,
    .formula =
        "Mul(Cast?{to=1}(Div(x, root) | Mul(x, Reciprocal(root) | Div(1, root) | Pow(power, "
        "-0.5))), constant(gain));"
        "root = Sqrt(power);"
        "power = Add(ReduceMean{axes=-1 keepdims=1}(Pow(x, 2) | Mul(x, x)), number(epsilon))",
    .rewrite = rewrite,
};
