/* Works out float arithmetic on single constants. An exporter computes attention's scale from the
 * width of a head in every run, and that width has just become a constant. */
#include "engine/passes/pieces.h"
#include "engine/passes/refusals.h"

#include <math.h>

/* NAN unless the operator makes one float32 of these. */
static float compute(const cal_node *node, float a, float b)
{
    if (cal_node_is(node, "Cast"))
        return cal_attr_int(node, "to", 0) == CAL_F32 ? a : NAN;
    return cal_node_is(node, "Sqrt")         ? sqrtf(a)
           : cal_node_is(node, "Reciprocal") ? 1 / a
           : cal_node_is(node, "Div")        ? a / b
           : cal_node_is(node, "Mul")        ? a * b
           : cal_node_is(node, "Pow")        ? powf(a, b)
                                             : NAN;
}

static cal_status run(cal_editor *self, cal_error *err)
{
    (void)err;
    CAL_AUTO float *numbers = cal_alloc(self->index->value_count + 1, sizeof *numbers);
    CAL_EACH (value, self->index->values, self->index->value_count) {
        cal_tensor view = value->constant ? cal_initializer_view(value->constant) : (cal_tensor){0};
        bool single =
            (view.dtype == CAL_F32 || view.dtype == CAL_I64) && cal_shape_count(&view.shape) == 1;
        numbers[value->id] = single ? (float)cal_tensor_at(&view, 0) : NAN;
    }
    CAL_EACH (op, self->index->ops, self->index->op_count) {
        const cal_value *a = cal_op_input(op, 0), *b = cal_op_input(op, 1),
                        *result = op->outputs[0];
        if (!a || !result || result->dtype != CAL_F32 || isnan(numbers[a->id]) ||
            (b && isnan(numbers[b->id])))
            continue;
        float number = numbers[result->id] =
            compute(op->node, numbers[a->id], b ? numbers[b->id] : 0);
        cal_shape shape = {cal_edit_sizes(self, result)->shape.count, {1}};
        if (isnan(number) || shape.rank < 0 || shape.rank > 1 || !cal_edit_may_change(self, op))
            continue;
        cal_edit_replace(self, result, cal_edit_floats(self, op, "value", shape, &number));
        self->rewrites++;
    }
    return CAL_OK;
}

const cal_pass cal_pass_numbers = {.refusal = cal_unless_attending, .run = run};
