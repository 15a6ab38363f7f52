#include "engine/passes/rows.h"

static const char along_rows[] =
    "LayerNormalization{axis=-1}(_, ...) | RMSNormalization{axis=-1}(_, ...) |"
    "Softmax{axis=-1}(_) | Split{axis=-1}(_, ...) | Concat{axis=-1}(_, ...) |"
    "ReduceMean{axes=-1 keepdims=1}(_, ...) | ReduceSum{axes=-1 keepdims=1}(_, ...) |"
    "ReduceL2{axes=-1 keepdims=1}(_, ...) | com.microsoft.SkipLayerNormalization(_, ...) |"
    "com.microsoft.Gelu(_) | com.microsoft.BiasGelu(_, _) | com.microsoft.FastGelu(_, ...) |"
    "com.microsoft.QuickGelu(_)";

bool cal_rows_are_multiplied(const cal_op *op)
{
    return cal_node_is(op->node, "MatMul") && cal_is_activation(op->inputs[0]) &&
           cal_is_parameter(op->inputs[1]) && op->inputs[1]->shape.rank == 2;
}

/* As where one product gives a gate and the values that it weighs. */
static bool slices_channels(const cal_op *op)
{
    const cal_value *axes = cal_node_is(op->node, "Slice") ? cal_op_input(op, 3) : NULL;
    if (!axes || !axes->constant || cal_shape_count(&axes->shape) != 1)
        return false;
    cal_tensor view = cal_initializer_view(axes->constant);
    double axis = cal_tensor_at(&view, 0);
    return axis == -1 || axis == op->inputs[0]->shape.rank - 1;
}

bool cal_rows_are_independent(const cal_editor *self, const cal_op *op)
{
    if (op->graph != self->graph || !cal_is_activation(op->outputs[0]) ||
        !cal_edit_may_change(self, op))
        return false;
    if (cal_rows_are_multiplied(op) || slices_channels(op))
        return true;
    CAL_EACH (input, op->inputs, op->node->n_input) {
        const cal_shape *shape = *input && (*input)->constant ? &(*input)->shape : NULL;
        bool differs_by_row = shape && shape->rank > 1 &&
                              cal_shape_count(shape) != (size_t)shape->dims[shape->rank - 1];
        if (differs_by_row || (*input && !shape && !cal_is_activation(*input)))
            return false;
    }
    return cal_is_elementwise(op) || cal_formula_match(along_rows, op, NULL, NULL);
}

bool cal_rows_are_read(const bool *region, const cal_value *value)
{
    CAL_EACH (use, value->uses, value->use_count)
        if (region[use->op->id])
            return true;
    return false;
}

static bool is_multiplied_in(const bool *region, const cal_value *value)
{
    CAL_EACH (use, value->uses, value->use_count)
        if (region[use->op->id] && cal_rows_are_multiplied(use->op))
            return true;
    return false;
}

void cal_rows_enter(cal_editor *self, const bool *region, const cal_value *value, cal_node *node,
                    const cal_shape *shape)
{
    /* A selection that a layer reads takes over the name, and with it the statistics. */
    bool takes_name = value->producer && !value->is_output && is_multiplied_in(region, value);
    const char *fresh =
        cal_model_fresh_name(self->model, "%s_%s", value->name, takes_name ? "all" : "rows");
    if (takes_name) {
        cal_edit_rename_output(self, value, fresh);
        cal_node_set_input(self->model, node, 0, fresh);
        cal_edit_declare(self, fresh, CAL_F32, &value->shape);
    }
    cal_node_set_output(self->model, node, 0, takes_name ? value->name : fresh);
    cal_edit_declare(self, node->output[0], CAL_F32, shape);
    CAL_EACH (use, value->uses, value->use_count)
        if (region[use->op->id] != takes_name &&
            cal_equal(cal_node_input(use->op->node, use->slot), value->name))
            cal_node_set_input(self->model, use->op->node, use->slot, fresh);
}
