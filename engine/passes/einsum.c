/* An Einsum with a constant becomes a MatMul between Reshapes, where the activation's last axes are
 * the ones summed and the output has its other axes first, in their order. That is how Keras, Flax
 * and T5 write their projections. The constant's axes may come in any order. */
#include "engine/passes/pass.h"
#include "engine/plan/layer.h"

#include <string.h>

typedef struct {
    char input[CAL_MAX_RANK + 4], weight[CAL_MAX_RANK + 4], output[CAL_MAX_RANK + 4];
    size_t kept;                      /* the characters that the input and output start with */
    char order[2 * CAL_MAX_RANK + 8]; /* of the matrix's axes: the summed ones, then the new */
} equation;

static bool parse(const cal_node *node, size_t weight_slot, equation *out)
{
    const Onnx__AttributeProto *attribute = cal_attr(node, "equation");
    char *terms[] = {weight_slot ? out->input : out->weight, weight_slot ? out->weight : out->input,
                     out->output};
    size_t term = 0, length = 0;
    for (size_t at = 0; attribute && at < attribute->s.len; at++) {
        char letter = (char)attribute->s.data[at];
        bool ends = letter == ',' || letter == '>';
        if (ends ? ++term == CAL_COUNT(terms) : length + 1 == sizeof out->input)
            return false;
        if (ends)
            length = 0;
        else if (letter != ' ' && letter != '-')
            terms[term][length++] = letter;
    }
    return term == 2;
}

static bool is_projection(equation *it, const cal_shape *weight)
{
    it->kept = strcspn(it->input, it->weight);
    const char *summed = it->input + it->kept, *added = it->output + it->kept;
    if (!*summed || strncmp(it->input, it->output, it->kept) != 0 || !*added ||
        strchr(it->weight, '.'))
        return false;
    snprintf(it->order, sizeof it->order, "%s%s", summed, added);
    if (strlen(it->order) != (size_t)weight->rank || strlen(it->weight) != (size_t)weight->rank)
        return false;
    for (const char *letter = it->order; *letter; letter++)
        if (!strchr(it->weight, *letter) || strchr(letter + 1, *letter))
            return false;
    return true;
}

/* The weight's values with its axes in the matrix's order, and its shape in that order. */
static float *permute(const equation *it, const cal_value *weight, cal_shape *shape)
{
    size_t strides[CAL_MAX_RANK], count = cal_shape_count(&weight->shape);
    shape->rank = weight->shape.rank;
    for (int axis = 0; axis < shape->rank; axis++) {
        int from = (int)strcspn(it->weight, (char[]){it->order[axis], '\0'});
        shape->dims[axis] = weight->shape.dims[from];
        for (strides[axis] = 1; ++from < shape->rank;)
            strides[axis] *= (size_t)weight->shape.dims[from];
    }
    const float *given = cal_parameter_values(weight);
    float *values = cal_alloc(count, sizeof *values);
    for (size_t at = 0; at < count; at++) {
        size_t rest = at, offset = 0;
        for (int axis = shape->rank; axis-- > 0; rest /= (size_t)shape->dims[axis])
            offset += rest % (size_t)shape->dims[axis] * strides[axis];
        values[at] = given[offset];
    }
    return values;
}

/* The input's leading axes and then these. With `copied` the leading ones are 0, as for Reshape. */
static cal_shape after_leading(const cal_value *input, int leading, const int64_t *dims, int count,
                               bool copied)
{
    cal_shape shape = {leading + count, {0}};
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = axis >= leading ? dims[axis - leading]
                           : copied        ? 0
                                           : input->shape.dims[axis];
    return shape;
}

static const char *rewrite(cal_editor *self, const cal_match *match)
{
    const cal_op *op = match->root;
    const cal_value *weight = cal_match_value(match, "w"), *input = cal_match_value(match, "x");
    equation it = {0};
    if (!cal_is_parameter(weight) || !cal_is_activation(input) ||
        !parse(op->node, op->inputs[1] == weight, &it) || !is_projection(&it, &weight->shape))
        return "it is no projection of a float32 activation's last axes";
    int summed = (int)strlen(it.input + it.kept), added = weight->shape.rank - summed;
    int leading = input->shape.rank - summed;
    cal_shape axes = {0};
    CAL_AUTO float *values = permute(&it, weight, &axes);
    cal_shape matrix = {2, {1, 1}};
    for (int axis = 0; axis < axes.rank; axis++)
        matrix.dims[axis >= summed] *= axes.dims[axis];
    /* Einsum also broadcasts an axis of length 1, which MatMul would refuse. */
    for (int axis = 0; axis < summed; axis++)
        if (axes.dims[axis] == 1 || (leading >= 0 && input->shape.dims[leading + axis] == 1))
            return "it broadcasts an axis that it sums";
    if (weight->shape.rank > 2 && (leading < 0 || leading + added > CAL_MAX_RANK))
        return "the rank of its input is unknown, or too high";

    cal_node *node = op->node;
    const char *flat = input->name;
    if (summed > 1) {
        cal_shape declared = after_leading(input, leading, matrix.dims, 1, false);
        cal_shape target = after_leading(input, leading, matrix.dims, 1, true);
        flat = cal_edit_tensor(self, op, "input", &declared);
        cal_graph_add_reshape(self->model, op->graph, input->name, &target, flat);
    }
    if (added > 1) {
        cal_shape declared = after_leading(input, leading, matrix.dims + 1, 1, false);
        cal_shape target = after_leading(input, leading, axes.dims + summed, added, true);
        const char *product = cal_edit_tensor(self, op, "flat", &declared);
        cal_graph_add_reshape(self->model, op->graph, product, &target, node->output[0]);
        cal_node_set_output(self->model, node, 0, product);
    }
    cal_edit_become(self, node, "MatMul",
                    CAL_NAMES(flat, cal_edit_floats(self, op, "weight", matrix, values)));
    return NULL;
}

const cal_pass cal_pass_einsum = {
    .formula = "Einsum(x, constant(w)) | Einsum(constant(w), x)",
    .rewrite = rewrite,
};
