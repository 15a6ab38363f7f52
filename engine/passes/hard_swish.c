/* Hard-swish becomes x * HardSigmoid(x), however it was spelled. That is two passes where the long
 * spelling has four, and both can run in integers. */
#include "engine/passes/pass.h"

static const char *rewrite(cal_editor *self, const cal_match *match)
{
    const cal_value *x = cal_match_value(match, "x");
    if (x->dtype != CAL_F32)
        return "its input is not float32";
    const char *gate = cal_edit_tensor(self, match->root, "gate", &x->shape);
    cal_node *node =
        cal_graph_add_node(self->model, self->graph, "HardSigmoid", CAL_NAMES(x->name), gate);
    cal_attr_set_float(self->model, node, "alpha", 1.0F / 6);
    cal_edit_become(self, match->root->node, "Mul", CAL_NAMES(x->name, gate));
    return NULL;
}

const cal_pass cal_pass_hard_swish = {
    .refusal = cal_unless_simplifying,
    .formula = "HardSwish(x) | Div(Mul(x, ramp), 6) | Mul(Mul(x, ramp), 0.166667) |"
               "Mul(x, Div(ramp, 6) | Mul(ramp, 0.166667));"
               "ramp = Clip(Add(x, 3), 0, 6)",
    .rewrite = rewrite,
};
