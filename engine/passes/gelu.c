/* GELU as one operator, for an NPU, which has a kernel for it and none for Erf. */
#include "engine/passes/refusals.h"

static const char *rewrite(cal_editor *self, const cal_match *match)
{
    cal_edit_become(self, match->root->node, "Gelu", CAL_NAMES(cal_match_name(match, "x")));
    self->opset = 20;
    return NULL;
}

const cal_pass cal_pass_gelu = {
    .refusal = cal_unless_for_npu,
    .formula = "Mul(Mul(x, gate), 0.5) | Mul(Mul(x, 0.5), gate) | Mul(x, Mul(gate, 0.5));"
               "gate = Add(Erf(Div(x, 1.41421) | Mul(x, 0.707107)), 1)",
    .rewrite = rewrite,
};
