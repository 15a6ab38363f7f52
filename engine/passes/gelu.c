/* GELU as one operator, wherever the target would otherwise go over the values up to nine times. */
#include "engine/passes/refusals.h"

#define GATED_X "Mul(Mul(x, gate), 0.5) | Mul(Mul(x, 0.5), gate) | Mul(x, Mul(gate, 0.5));"

static const char *rewrite(cal_editor *self, const cal_match *match)
{
    cal_node *node =
        cal_edit_become(self, match->root->node, "Gelu", CAL_NAMES(cal_match_name(match, "x")));
    if (cal_match_value(match, "cube"))
        cal_attr_set_text(self->model, node, "approximate", "tanh");
    self->opset = 20;
    return NULL;
}

/* An NPU has a kernel for it, and none for Erf. */
const cal_pass cal_pass_gelu = {
    .refusal = cal_unless_for_npu,
    .formula = GATED_X "gate = Add(Erf(Div(x, 1.41421) | Mul(x, 0.707107)), 1)",
    .rewrite = rewrite,
};

/* ONNX Runtime fuses PyTorch's spellings by itself, but not those of JAX and Keras. */
const cal_pass cal_pass_unfused_gelu = {
    .refusal = cal_unless_for_cpu,
    .formula = GATED_X "gate = Add(Erf(Mul(x, 0.707107)) | Tanh(Mul(Add(x, cube), 0.797885)), 1);"
                       "cube = Mul(x, Mul(x, Mul(x, 0.044715))) | Mul(Mul(x, Mul(x, x)), 0.044715)",
    .rewrite = rewrite,
};

/* Nor does it fuse one whose input comes from a Mul, as that of a product without a bias does once
 * its rows have scales. */
const cal_pass cal_pass_scaled_gelu = {
    .refusal = cal_unless_for_cpu,
    .formula = "Mul(Mul(x, Add(Erf(Div(x, 1.41421)), 1)), 0.5); x = *Mul(_, _)",
    .rewrite = rewrite,
};
