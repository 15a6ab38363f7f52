/* Layer norm as one operator. An NPU has a kernel for it that rounds only its result, where each
 * step of the long spelling would be rounded. */
#include "engine/passes/refusals.h"

static const char formula[] = "Add?(Mul(Div(centred, Sqrt(Add(variance, number(epsilon)))), "
                              "constant(gain)), constant(shift));"
                              "variance = ReduceMean{axes=-1 keepdims=1}(Pow(centred, 2));"
                              "centred = Sub(x, ReduceMean{axes=-1 keepdims=1}(x))";

static bool is_vector(const cal_value *value)
{
    return cal_is_parameter(value) && value->shape.rank == 1 && value->shape.dims[0] > 1;
}

static const char *rewrite(cal_editor *self, const cal_match *match)
{
    const cal_value *x = cal_match_value(match, "x"), *gain = cal_match_value(match, "gain");
    const cal_value *shift = cal_match_value(match, "shift");
    if (!cal_is_activation(x) || !is_vector(gain) || (shift && !is_vector(shift)))
        return "its gain or its shift is not one float32 for each channel";
    const cal_op *next = cal_value_sole_reader(match->root->outputs[0]);
    cal_match longer;
    if (!shift && next &&
        cal_formula_match(formula, next, &(cal_match_options){.kept = self->job->kept}, &longer) &&
        is_vector(cal_match_value(&longer, "shift")))
        return "its shift is still to come";
    cal_node *node = cal_edit_become(self, match->root->node, "LayerNormalization",
                                     CAL_NAMES(x->name, gain->name, shift ? shift->name : NULL));
    cal_attr_set_float(self->model, node, "epsilon", (float)cal_match_number(match, "epsilon", 0));
    self->opset = 17;
    return NULL;
}

const cal_pass cal_pass_layer_norm = {
    .refusal = cal_unless_for_npu,
    .formula = formula,
    .rewrite = rewrite,
};
