/* A Max or a Min with one number becomes a Clip, which the quantizer after it makes needless. */
#include "engine/passes/pass.h"

static const char *rewrite(cal_editor *self, const cal_match *match)
{
    const cal_value *x = cal_match_value(match, "x");
    if (!cal_is_activation(x))
        return "its input is not float32";
    float number = (float)cal_match_number(match, "bound", 0);
    const char *bound = cal_edit_floats(self, match->root, "bound", (cal_shape){0}, &number);
    cal_node *node = match->root->node;
    cal_edit_become(self, node, "Clip",
                    cal_node_is(node, "Max") ? CAL_NAMES(x->name, bound)
                                             : CAL_NAMES(x->name, "", bound));
    return NULL;
}

const cal_pass cal_pass_clamps = {
    .refusal = cal_unless_simplifying,
    .formula = "Max(x, number(bound)) | Min(x, number(bound))",
    .rewrite = rewrite,
};
