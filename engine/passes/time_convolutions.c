/* A wide Conv over time becomes a MatMul of its patches, with time before channels. The runtime's
 * integer Conv takes one stored scale for all frames, and rounds its result. A dense layer can be
 * rotated and have a scale for each frame, and gives floats, so it wins wherever a GELU or a
 * normalisation follows, which wants floats anyway. */
#include "engine/passes/refusals.h"

/* With fewer rows, copying out the patches costs a large part of what the product does. */
enum { LEAST_ROWS = 128, LEAST_COLUMNS = 128, MOST_STEPS = 5 };

typedef struct {
    cal_editor *editor;
    const char **turned; /* by value: the same as [batch, time, channels], where that is at hand */
} converter;

static int64_t listed(const cal_node *node, const char *name, size_t nth, int64_t fallback)
{
    const Onnx__AttributeProto *list = cal_attr(node, name);
    return list && nth < list->n_ints ? list->ints[nth] : fallback;
}

/* Which of the Conv's spatial axes is time, or -1. TensorFlow adds a second one of size 1. */
static int time_axis(const cal_op *op)
{
    const cal_shape *input = &op->inputs[0]->shape, *weight = &op->inputs[1]->shape;
    if (weight->rank == 3)
        return 0;
    for (size_t idle = 0; weight->rank == 4 && input->rank == 4 && idle < 2; idle++)
        if (input->dims[2 + idle] == 1 && input->dims[3 - idle] != 1 &&
            weight->dims[2 + idle] == 1 && !listed(op->node, "pads", idle, 0) &&
            !listed(op->node, "pads", idle + 2, 0))
            return !idle;
    return -1;
}

/* Before a gate or a Relu, the integer Conv was measured to do as well. */
static bool leads_to_floats(const cal_value *value, int steps)
{
    CAL_EACH (use, value->uses, steps ? value->use_count : 0) {
        const cal_op *op = use->op;
        bool passes_on = cal_is_elementwise(op) || cal_role_moves_data(cal_role_of(op));
        if (cal_node_is_any(op->node,
                            CAL_NAMES("Gelu", "Erf", "Pow", "ReduceMean", "LayerNormalization")) ||
            (passes_on && leads_to_floats(op->outputs[0], steps - 1)))
            return true;
    }
    return false;
}

static bool pads_to_same_length(const cal_node *node)
{
    return cal_attr_is_text(node, "auto_pad", "SAME_UPPER") ||
           cal_attr_is_text(node, "auto_pad", "SAME_LOWER");
}

static bool gains(const cal_op *op)
{
    const cal_node *node = op->node;
    const cal_value *weight = cal_op_input(op, 1), *bias = cal_op_input(op, 2);
    if (!cal_node_is(node, "Conv") || cal_attr_int(node, "group", 1) != 1 ||
        !cal_is_activation(op->inputs[0]) || !cal_is_parameter(weight) ||
        (bias && !cal_is_parameter(bias)) || time_axis(op) < 0)
        return false;
    /* With strides, such padding would depend on the input's length. */
    if (pads_to_same_length(node) && listed(node, "strides", (size_t)time_axis(op), 1) != 1)
        return false;
    int64_t rows = weight->shape.dims[0];
    return rows >= LEAST_ROWS && (int64_t)cal_shape_count(&weight->shape) / rows >= LEAST_COLUMNS &&
           leads_to_floats(op->outputs[0], MOST_STEPS);
}

/* Adds a node whose result has this many channels last. */
static cal_node *add(cal_editor *editor, const cal_op *op, const char *op_type,
                     const char *const *inputs, int64_t channels)
{
    const char *name = cal_edit_tensor(editor, op, op_type, &(cal_shape){3, {-1, -1, channels}});
    return cal_graph_add_node(editor->model, op->graph, op_type, inputs, name);
}

static void swap_last_axes(cal_editor *editor, cal_node *transpose)
{
    cal_attr_set_ints(editor->model, transpose, "perm", CAL_INTS(0, 2, 1));
}

static const char *turned_input(const converter *self, const cal_op *op)
{
    cal_editor *editor = self->editor;
    const cal_value *input = op->inputs[0];
    const char *name = input->name;
    if (self->turned[input->id])
        return self->turned[input->id];
    if (op->inputs[1]->shape.rank == 4) {
        const char *idle = cal_edit_ints(editor, CAL_INTS(3 - time_axis(op)));
        name = add(editor, op, "Squeeze", CAL_NAMES(name, idle), -1)->output[0];
    }
    cal_node *node = add(editor, op, "Transpose", CAL_NAMES(name), op->inputs[1]->shape.dims[1]);
    swap_last_axes(editor, node);
    return node->output[0];
}

/* For each frame of the result, the frames that it reads: [frames, taps]. */
static const char *add_windows(cal_editor *editor, const cal_op *op, const char *input,
                               int64_t taps)
{
    size_t axis = (size_t)time_axis(op);
    int64_t dilation = listed(op->node, "dilations", axis, 1);
    CAL_AUTO int64_t *offsets = cal_alloc((size_t)taps, sizeof *offsets);
    for (int64_t tap = 0; tap < taps; tap++)
        offsets[tap] = tap * dilation;
    const char *shape = cal_edit_apply(editor, "Shape", CAL_NAMES(input));
    const char *end =
        cal_edit_apply(editor, "Gather", CAL_NAMES(shape, cal_edit_scalar(editor, 1)));
    end = cal_edit_apply(editor, "Sub", CAL_NAMES(end, cal_edit_scalar(editor, offsets[taps - 1])));
    const char *starts =
        cal_edit_apply(editor, "Range",
                       CAL_NAMES(cal_edit_scalar(editor, 0), end,
                                 cal_edit_scalar(editor, listed(op->node, "strides", axis, 1))));
    starts =
        cal_edit_apply(editor, "Unsqueeze", CAL_NAMES(starts, cal_edit_ints(editor, CAL_INTS(1))));
    return cal_edit_apply(editor, "Add",
                          CAL_NAMES(starts, cal_edit_ints(editor, offsets, (size_t)taps)));
}

static const char *add_patches(const converter *self, const cal_op *op, int64_t channels,
                               int64_t taps)
{
    cal_editor *editor = self->editor;
    size_t axis = (size_t)time_axis(op), axes = (size_t)op->inputs[1]->shape.rank - 2;
    int64_t before = listed(op->node, "pads", axis, 0);
    int64_t after = listed(op->node, "pads", axes + axis, 0);
    if (pads_to_same_length(op->node)) {
        int64_t reach = (taps - 1) * listed(op->node, "dilations", axis, 1);
        before = (reach + cal_attr_is_text(op->node, "auto_pad", "SAME_LOWER")) / 2;
        after = reach - before;
    }
    const char *input = turned_input(self, op);
    if (before || after) {
        const char *amounts = cal_edit_ints(editor, CAL_INTS(0, before, 0, 0, after, 0));
        input = add(editor, op, "Pad", CAL_NAMES(input, amounts), channels)->output[0];
    }
    if (taps == 1 && listed(op->node, "strides", axis, 1) == 1)
        return input;
    const char *windows =
        cal_edit_tensor(editor, op, "windows", &(cal_shape){4, {-1, -1, taps, channels}});
    cal_node *gather =
        cal_graph_add_node(editor->model, op->graph, "Gather",
                           CAL_NAMES(input, add_windows(editor, op, input, taps)), windows);
    cal_attr_set_int(editor->model, gather, "axis", 1);
    const char *flat = cal_edit_ints(editor, CAL_INTS(0, 0, taps * channels));
    return add(editor, op, "Reshape", CAL_NAMES(windows, flat), taps * channels)->output[0];
}

static void convert(const converter *self, const cal_op *op)
{
    cal_editor *editor = self->editor;
    const cal_value *weight = op->inputs[1], *bias = cal_op_input(op, 2);
    int64_t rows = weight->shape.dims[0], channels = weight->shape.dims[1];
    int64_t columns = (int64_t)cal_shape_count(&weight->shape) / rows, taps = columns / channels;
    const float *given = cal_parameter_values(weight);
    CAL_AUTO float *values = cal_alloc((size_t)(rows * columns), sizeof *values);
    for (int64_t column = 0; column < columns; column++)
        for (int64_t row = 0; row < rows; row++)
            values[column * rows + row] =
                given[row * columns + column % channels * taps + column / channels];
    const char *matrix =
        cal_edit_floats(editor, op, "weight", (cal_shape){2, {columns, rows}}, values);
    const char *patches = add_patches(self, op, channels, taps);
    int idle = weight->shape.rank == 4 ? 3 - time_axis(op) : 0;

    const char *result = cal_edit_tensor(editor, op, "product", &(cal_shape){3, {-1, -1, rows}});
    cal_edit_become(editor, op->node, "MatMul", CAL_NAMES(patches, matrix));
    cal_node_set_output(editor->model, op->node, 0, result);
    if (bias)
        result = add(editor, op, "Add", CAL_NAMES(result, bias->name), rows)->output[0];
    self->turned[op->outputs[0]->id] = result;
    cal_node *back = add(editor, op, "Transpose", CAL_NAMES(result), -1);
    swap_last_axes(editor, back);
    if (idle)
        back = add(editor, op, "Unsqueeze",
                   CAL_NAMES(back->output[0], cal_edit_ints(editor, CAL_INTS(idle))), -1);
    cal_node_set_output(editor->model, back, 0, op->outputs[0]->name);
    editor->rewrites++;
}

/* Repeats an operator between two such layers in their layout, so that the transposes around it
 * are read by nothing. If it is the copy that nothing reads, that is dropped instead. */
static void follow(const converter *self, const cal_op *op)
{
    const char *inputs[4] = {0};
    const cal_shape *shape = cal_is_elementwise(op) ? &op->outputs[0]->shape : NULL;
    if (!shape || shape->rank < 3 || op->node->n_input >= CAL_COUNT(inputs))
        return;
    for (size_t slot = 0; slot < op->node->n_input; slot++) {
        const cal_value *input = op->inputs[slot];
        if (!input)
            inputs[slot] = "";
        else if (cal_is_parameter(input) && cal_shape_count(&input->shape) == 1 &&
                 input->shape.rank <= 3)
            inputs[slot] = input->name;
        else if (input->shape.rank == shape->rank && self->turned[input->id])
            inputs[slot] = self->turned[input->id];
        else
            return;
    }
    cal_node *copy = add(self->editor, op, op->node->op_type, inputs, shape->dims[1]);
    CAL_EACH (attribute, op->node->attribute, op->node->n_attribute)
        CAL_APPEND(self->editor->model, copy, attribute, *attribute);
    self->turned[op->outputs[0]->id] = copy->output[0];
    cal_edit_record(self->editor, op->node, copy);
}

static cal_status run(cal_editor *editor, cal_error *err)
{
    (void)err;
    const cal_index *index = editor->index;
    bool any = false;
    CAL_EACH (op, index->ops, index->op_count)
        any |= op->graph == editor->graph && cal_edit_may_change(editor, op) && gains(op);
    editor->reason = "no wide Conv over time leads to a GELU or a normalisation";
    CAL_AUTO const char **turned = cal_alloc(index->value_count, sizeof(char *));
    converter self = {editor, turned};
    CAL_EACH (op, index->ops, any ? index->op_count : 0) {
        if (op->graph != editor->graph || !cal_edit_may_change(editor, op))
            continue;
        if (gains(op))
            convert(&self, op);
        else if (!cal_formula_match("Transpose{perm=0,2,1}(_)", op, NULL, NULL) ||
                 !cal_is_activation(op->inputs[0]))
            follow(&self, op);
        else if (turned[op->inputs[0]->id])
            cal_edit_become(editor, op->node, "Identity", CAL_NAMES(turned[op->inputs[0]->id]));
        else
            turned[op->outputs[0]->id] = op->inputs[0]->name;
    }
    return CAL_OK;
}

const cal_pass cal_pass_time_convolutions = {.refusal = cal_unless_for_cpu, .run = run};
