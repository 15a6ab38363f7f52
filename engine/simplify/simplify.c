#include "engine/simplify/simplify.h"

#include <math.h>

static const struct {
    bool (*apply)(const cal_simplifier *self, const cal_op *op);
    bool thorough;
} rules[] = {
    {cal_simplify_unfuse, false},
    {cal_simplify_einsum, false},
    {cal_simplify_hard_swish, true},
    {cal_simplify_scalars, true},
};

cal_model *cal_simplify(const cal_model *model, const cal_map *kept, bool thorough)
{
    CAL_OWNED(cal_model) clone = cal_model_clone(model);
    CAL_OWNED(cal_index) index = NULL;
    bool any = false;
    CAL_EACH (rule, rules, CAL_COUNT(rules)) {
        if (rule->thorough && !thorough)
            continue;
        if (!index)
            index = cal_index_create(clone);
        bool changed = false;
        CAL_EACH (op, index->ops, index->op_count)
            if (!cal_map_has(kept, op->node->name))
                changed |= rule->apply(&(cal_simplifier){clone, kept}, op);
        if (changed) {
            cal_model_tidy(clone);
            cal_index_free(CAL_TAKE(index));
        }
        any |= changed;
    }
    return any ? CAL_TAKE(clone) : NULL;
}

const char *cal_simplifier_tensor(const cal_simplifier *self, const cal_op *op, const char *suffix,
                                  const cal_shape *shape)
{
    const char *name = cal_model_fresh_name(self->model, "%s_%s", op->outputs[0]->name, suffix);
    CAL_APPEND(self->model, op->graph, value_info,
               cal_value_info_create(self->model, name, CAL_F32, shape));
    return name;
}

const char *cal_simplifier_constant(const cal_simplifier *self, const cal_op *op,
                                    const char *suffix, cal_shape shape, const float *values)
{
    cal_tensor tensor = {
        cal_model_fresh_name(self->model, "%s_%s", op->node->name, suffix), CAL_F32, shape,
        cal_arena_copy(self->model->arena, values, cal_shape_count(&shape), sizeof *values)};
    return cal_graph_add_initializer(self->model, op->graph, &tensor)->name;
}

bool cal_is_number(const cal_value *value, const cal_value *other, float *number)
{
    if (!value || !value->constant || value->dtype != CAL_F32 ||
        cal_shape_count(&value->shape) != 1 || value->shape.rank > CAL_MAX(other->shape.rank, 1))
        return false;
    *number = *(const float *)cal_initializer_view(value->constant).data;
    return isfinite(*number);
}

const cal_value *cal_simplifier_operand(const cal_simplifier *self, const cal_value *value,
                                        const char *op_type, float *number)
{
    const cal_op *op = cal_value_sole_reader(value) ? value->producer : NULL;
    if (!op || !cal_node_is(op->node, op_type) || cal_map_has(self->kept, op->node->name))
        return NULL;
    if (cal_is_number(op->inputs[1], op->inputs[0], number))
        return op->inputs[0];
    bool commutes = !cal_equal(op_type, "Div");
    return commutes && cal_is_number(op->inputs[0], op->inputs[1], number) ? op->inputs[1] : NULL;
}
