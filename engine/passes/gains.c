/* Rotation and smoothing multiply a layer's input by a factor for each channel. After a norm that
 * nothing else reads, those go into its gain and its shift. */
#include "engine/passes/pieces.h"
#include "engine/passes/refusals.h"

static const char *scaled(cal_editor *self, const cal_op *op, const cal_value *vector,
                          const cal_value *factors)
{
    size_t count = cal_shape_count(&factors->shape);
    CAL_AUTO float *values = cal_alloc(count, sizeof *values);
    for (size_t i = 0; i < count; i++)
        values[i] = cal_parameter_values(vector)[i] * cal_parameter_values(factors)[i];
    return cal_edit_floats(self, op, "scaled", factors->shape, values);
}

static const char *rewrite(cal_editor *self, const cal_match *match)
{
    const cal_value *factors = cal_match_value(match, "factors");
    const cal_value *vectors[] = {cal_match_value(match, "gain"), cal_match_value(match, "shift")};
    const cal_value *normalised = cal_match_value(match, "norm");
    const cal_op *norm = normalised->producer;
    if (cal_value_data_uses(normalised) != 1 || normalised->is_output ||
        norm->graph != self->graph || !cal_edit_may_change(self, norm))
        return "the norm has other readers, or is to be left as it is";
    CAL_EACH (vector, vectors, CAL_COUNT(vectors))
        if (*vector &&
            !(cal_is_parameter(*vector) && cal_is_parameter(factors) && factors->shape.rank == 1 &&
              factors->shape.dims[0] > 1 && cal_shape_equal(&(*vector)->shape, &factors->shape)))
            return "the factors and the gain are not both one float32 for each channel";
    const cal_op *reshape = cal_match_op(match, "reshaped");
    if (reshape && cal_edit_fixed_length(self, reshape->outputs[0], -1) != factors->shape.dims[0])
        return "the Reshape between them changes the channels";

    /* It gives other values now, so it gets other names. */
    cal_node *node = norm->node, before = *node;
    for (size_t slot = 0; slot < node->n_input; slot++)
        if (norm->inputs[slot] &&
            (norm->inputs[slot] == vectors[0] || norm->inputs[slot] == vectors[1]))
            cal_node_set_input(self->model, node, slot,
                               scaled(self, norm, norm->inputs[slot], factors));
    node->name = cal_model_fresh_name(self->model, "%s_scaled", node->name);
    cal_node_set_output(self->model, node, 0,
                        cal_model_fresh_name(self->model, "%s", node->op_type));
    cal_edit_record(self, &before, node);
    cal_edit_succeed(self, match,
                     reshape ? cal_edit_copy(self, reshape->node, node->output[0]) : node, node);
    cal_edit_replace(self, normalised, node->output[0]); /* for those that ask for its shape */
    return NULL;
}

const cal_pass cal_pass_gains = {
    .refusal = cal_unless_for_cpu,
    .formula = "Mul(norm | reshaped, constant(factors)); reshaped = Reshape(norm, _);"
               "norm = *RMSNormalization(_, gain) | *SimplifiedLayerNormalization(_, gain) |"
               "  *com.microsoft.SkipSimplifiedLayerNormalization(_, _, gain, ...) |"
               "  *LayerNormalization(_, gain, shift) | *LayerNormalization(_, gain) |"
               "  *com.microsoft.SkipLayerNormalization(_, _, gain, shift, ...)",
    .rewrite = rewrite,
};
