#include "engine/passes/pieces.h"

#include <inttypes.h>

const char *cal_edit_number(cal_editor *self, float value)
{
    cal_model *model = self->model;
    const char *key = cal_arena_format(model->arena, "number_%.9g", value);
    if (!cal_map_has(&self->constants, key)) {
        cal_tensor tensor = {cal_model_fresh_name(model, "%s", key),
                             CAL_F32,
                             {0},
                             cal_arena_copy(model->arena, &value, 1, sizeof value)};
        cal_map_put(&self->constants, key,
                    cal_graph_add_initializer(model, model->proto->graph, &tensor)->name);
    }
    return cal_map_get(&self->constants, key);
}

const char *cal_edit_length(cal_editor *self, const char *tensor, int64_t axis)
{
    const char *shape = cal_edit_apply(self, "Shape", CAL_NAMES(tensor));
    return cal_edit_apply(self, "Gather", CAL_NAMES(shape, cal_edit_ints(self, &axis, 1)));
}

const char *cal_edit_count_tokens(cal_editor *self)
{
    cal_node *flags = cal_edit_node(self, "Cast", CAL_NAMES("attention_mask"));
    cal_attr_set_int(self->model, flags, "to", CAL_I64);
    return cal_edit_reduce(self, "ReduceSum", flags->output[0])->output[0];
}

void cal_edit_answer_shape(cal_editor *self, cal_node *node, const char *shape)
{
    const char *start = cal_edit_ints(self, CAL_INTS(cal_attr_int(node, "start", 0)));
    const char *end = cal_edit_ints(self, CAL_INTS(cal_attr_int(node, "end", CAL_MAX_RANK)));
    cal_edit_become(self, node, "Slice", CAL_NAMES(shape, start, end));
}

const char *cal_edit_join(cal_editor *self, const char *const *vectors)
{
    cal_node *node = cal_edit_node(self, "Concat", vectors);
    cal_attr_set_int(self->model, node, "axis", 0);
    return node->output[0];
}

cal_node *cal_edit_reduce(cal_editor *self, const char *op_type, const char *input)
{
    cal_node *node = cal_edit_node(self, op_type, CAL_NAMES(input));
    if (cal_model_opset(self->model) >= (cal_equal(op_type, "ReduceSum") ? 13 : 18))
        cal_node_set_input(self->model, node, 1, cal_edit_ints(self, CAL_INTS(-1)));
    else
        cal_attr_set_ints(self->model, node, "axes", CAL_INTS(-1));
    return node;
}

cal_node *cal_edit_copy(cal_editor *self, const cal_node *node, const char *input)
{
    cal_node *copy = cal_edit_node(self, node->op_type, CAL_NAMES(input));
    copy->domain = node->domain;
    for (size_t slot = 1; slot < node->n_input; slot++)
        cal_node_set_input(self->model, copy, slot, node->input[slot]);
    CAL_EACH (attribute, node->attribute, node->n_attribute)
        CAL_APPEND(self->model, copy, attribute, cal_message_clone(self->model->arena, *attribute));
    return copy;
}

void cal_edit_take_output(cal_editor *self, const cal_value *value, cal_node *node, size_t slot)
{
    cal_edit_rename_output(self, value, cal_model_fresh_name(self->model, "unread"));
    cal_node_set_output(self->model, node, slot, value->name);
}

void cal_edit_succeed(cal_editor *self, const cal_match *match, cal_node *last,
                      const cal_node *heir)
{
    cal_edit_take_output(self, match->root->outputs[0], last, 0);
    CAL_EACH (op, match->ops, match->op_count)
        cal_edit_record(self, (*op)->node, heir);
}

size_t cal_value_data_uses(const cal_value *value)
{
    size_t count = 0;
    CAL_EACH (use, value->uses, value->use_count)
        count += !cal_node_is(use->op->node, "Shape") || use->op->graph != value->graph;
    return count;
}

/* NULL when the rank is unknown or too low. */
static const cal_size *length_of(cal_editor *self, const cal_value *value, int axis)
{
    const cal_sizes *shape = &cal_edit_sizes(self, value)->shape;
    axis += axis < 0 ? shape->count : 0;
    return axis >= 0 && axis < shape->count ? &shape->items[axis] : NULL;
}

int64_t cal_edit_fixed_length(cal_editor *self, const cal_value *value, int axis)
{
    const cal_size *length = length_of(self, value, axis);
    return length && !length->symbol ? length->factor : -1;
}

const char *cal_edit_length_key(cal_editor *self, const cal_value *value, int axis)
{
    const cal_size *length = length_of(self, value, axis);
    cal_arena *arena = self->model->arena;
    return length ? cal_arena_format(arena, "%" PRId64 "*%zu", length->factor, length->symbol)
                  : cal_arena_format(arena, "%s[%d]", value->name, axis);
}
