/* Folds a * x + b, for constant numbers a and b, into the Conv that reads it. Padding is added
 * after the sum, so before a Conv that pads, x + b / a stays. */
#include "engine/passes/pieces.h"
#include "engine/passes/refusals.h"
#include "engine/plan/layer.h"

#include <math.h>

static bool pads(const cal_node *node)
{
    const Onnx__AttributeProto *amounts = cal_attr(node, "pads");
    for (size_t i = 0; amounts && i < amounts->n_ints; i++)
        if (amounts->ints[i])
            return true;
    return cal_attr_is_text(node, "auto_pad", "SAME_UPPER") ||
           cal_attr_is_text(node, "auto_pad", "SAME_LOWER");
}

static void fold(cal_editor *self, const cal_op *op, float factor, float shift)
{
    const cal_value *weight = op->inputs[1], *bias = cal_op_input(op, 2);
    size_t count = cal_shape_count(&weight->shape), rows = (size_t)weight->shape.dims[0];
    const float *given = cal_parameter_values(weight);
    CAL_AUTO float *values = cal_alloc(count, sizeof *values);
    CAL_AUTO float *biases = cal_alloc(rows, sizeof *biases);
    for (size_t row = 0, at = 0; row < rows; row++) {
        double sum = 0;
        for (; at < (row + 1) * (count / rows); at++) {
            values[at] = factor * given[at];
            sum += given[at];
        }
        biases[row] = (float)(shift * sum + (bias ? cal_parameter_values(bias)[row] : 0));
    }
    cal_node_set_input(self->model, op->node, 1,
                       cal_edit_floats(self, op, "weight", weight->shape, values));
    if (shift != 0)
        cal_node_set_input(
            self->model, op->node, 2,
            cal_edit_floats(self, op, "bias", (cal_shape){1, {(int64_t)rows}}, biases));
}

static const char *rewrite(cal_editor *self, const cal_match *match)
{
    const cal_op *op = match->root;
    const cal_value *x = cal_match_value(match, "x");
    const cal_value *weight = op->inputs[1], *bias = cal_op_input(op, 2);
    float factor = (float)cal_match_number(match, "a", 1);
    float shift = (float)cal_match_number(match, "b", 0);
    if (!cal_is_parameter(weight) || weight->use_count > 1 || weight->shape.rank < 3 ||
        (bias && !(cal_is_parameter(bias) &&
                   cal_shape_count(&bias->shape) == (size_t)weight->shape.dims[0])))
        return "the Conv has no float32 weight and bias of its own";
    if (!cal_is_activation(x) || x->shape.rank != weight->shape.rank || !isnormal(factor) ||
        !isfinite(shift))
        return "the input's rank is unknown, or the numbers are out of range";
    if (cal_formula_gives("Mul(_, Add(Erf(_) | Tanh(_), 1))", x, NULL))
        return "the factor ends a GELU, which the runtime fuses only if it is whole";
    if (!cal_match_value(match, "b") || !pads(op->node)) {
        fold(self, op, factor, shift);
        cal_node_set_input(self->model, op->node, 0, x->name);
        return NULL;
    }
    /* The sum gets a new name, because the statistics of the old one no longer hold. */
    const char *sum = cal_edit_tensor(self, op, "input", &x->shape);
    const char *addend =
        cal_edit_floats(self, op, "shift", (cal_shape){0}, &(float){shift / factor});
    cal_graph_add_node(self->model, op->graph, "Add", CAL_NAMES(x->name, addend), sum);
    fold(self, op, factor, 0);
    cal_node_set_input(self->model, op->node, 0, sum);
    return NULL;
}

const cal_pass cal_pass_scalars = {
    .refusal = cal_unless_simplifying,
    .formula = "Conv(Add?(Mul(x, number(a)), number(b)), constant(w), ...)",
    .rewrite = rewrite,
};

static const char *for_each_channel(cal_editor *self, const cal_op *op, int64_t channels,
                                    float value)
{
    const char *number = cal_edit_floats(self, op, "number", (cal_shape){0}, &value);
    return cal_edit_apply(self, "Expand", CAL_NAMES(number, cal_edit_ints(self, &channels, 1)));
}

/* The runtime keeps a layout of its own between float convolutions. It leaves that for such a sum,
 * at the cost of two copies, but not for a BatchNormalization. */
static const char *normalize(cal_editor *self, const cal_match *match)
{
    const cal_op *sum = cal_match_op(match, "sum");
    const cal_value *x = cal_match_value(match, "x");
    int64_t channels = cal_edit_fixed_length(self, x, 1);
    if (x->dtype != CAL_F32 || cal_edit_sizes(self, x)->shape.count != 4 || channels <= 0)
        return "it does not add to images with a known number of channels";
    const char *ones = for_each_channel(self, sum, channels, 1);
    const char *shifts =
        for_each_channel(self, sum, channels, (float)cal_match_number(match, "b", 0));
    cal_node *node = cal_edit_become(
        self, sum->node, "BatchNormalization",
        CAL_NAMES(x->name, ones, shifts, for_each_channel(self, sum, channels, 0), ones));
    cal_attr_set_float(self->model, node, "epsilon", 0);
    return NULL;
}

const cal_pass cal_pass_shifts = {
    .refusal = cal_unless_for_cpu,
    .formula = "Conv(sum, ...); sum = Add(x, number(b))",
    .rewrite = normalize,
};
