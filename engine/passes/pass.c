#include "engine/passes/pass.h"

#include <inttypes.h>
#include <string.h>

const char *cal_unless_simplifying(const cal_pass_job *job)
{
    return job->recipe->simplify == CAL_YES ? NULL : "simplify is off";
}

cal_node *cal_edit_become(cal_editor *self, cal_node *node, const char *op_type,
                          const char *const *inputs)
{
    cal_arena *arena = self->model->arena;
    const char *dot = strrchr(op_type, '.');
    node->op_type = cal_arena_format(arena, "%s", dot ? dot + 1 : op_type);
    if (dot) {
        node->domain = cal_arena_format(arena, "%.*s", (int)(dot - op_type), op_type);
        cal_model_import(self->model, node->domain, 1);
    } else if (!cal_domain_is_default(node->domain)) {
        node->domain = NULL;
    }
    node->n_input = node->n_attribute = 0;
    for (size_t slot = 0; inputs[slot]; slot++)
        cal_node_set_input(self->model, node, slot, inputs[slot]);
    return node;
}

cal_node *cal_edit_node(cal_editor *self, const char *op_type, const char *const *inputs)
{
    const char *dot = strrchr(op_type, '.'), *type = dot ? dot + 1 : op_type;
    cal_node *node = cal_graph_add_node(self->model, self->graph, type, CAL_NAMES(NULL),
                                        cal_model_fresh_name(self->model, "%s", type));
    return cal_edit_become(self, node, op_type, inputs);
}

const char *cal_edit_apply(cal_editor *self, const char *op_type, const char *const *inputs)
{
    return cal_edit_node(self, op_type, inputs)->output[0];
}

void cal_edit_replace(cal_editor *self, const cal_value *value, const char *name)
{
    CAL_EACH (use, value->uses, value->use_count)
        if (cal_equal(cal_node_input(use->op->node, use->slot), value->name))
            cal_node_set_input(self->model, use->op->node, use->slot, name);
    if (value->is_output && value->producer && value->producer->node->n_output == 1)
        cal_edit_become(self, value->producer->node, "Identity", CAL_NAMES(name));
}

bool cal_edit_may_change(const cal_editor *self, const cal_op *op)
{
    return !self->job->kept || !cal_map_has(self->job->kept, op->node->name);
}

void cal_edit_rename_output(cal_editor *self, const cal_value *value, const char *name)
{
    const cal_op *op = value->producer;
    for (size_t slot = 0; slot < op->node->n_output; slot++)
        if (op->outputs[slot] == value)
            cal_node_set_output(self->model, op->node, slot, name);
}

void cal_edit_declare(cal_editor *self, const char *name, cal_dtype dtype, const cal_shape *shape)
{
    Onnx__ValueInfoProto *declaration = cal_value_info_create(self->model, name, dtype, shape);
    CAL_EACH (info, self->graph->value_info, self->graph->n_value_info)
        if (cal_equal((*info)->name, name)) {
            *info = declaration;
            return;
        }
    CAL_APPEND(self->model, self->graph, value_info, declaration);
}

void cal_edit_record(cal_editor *self, const cal_node *node, const cal_node *heir)
{
    json_object_set_new(self->became, node->name, json_string(heir->name));
}

const char *cal_edit_tensor(cal_editor *self, const cal_op *op, const char *suffix,
                            const cal_shape *shape)
{
    const char *name = cal_model_fresh_name(self->model, "%s_%s", op->outputs[0]->name, suffix);
    CAL_APPEND(self->model, op->graph, value_info,
               cal_value_info_create(self->model, name, CAL_F32, shape));
    return name;
}

const char *cal_edit_floats(cal_editor *self, const cal_op *op, const char *suffix, cal_shape shape,
                            const float *values)
{
    cal_tensor tensor = {
        cal_model_fresh_name(self->model, "%s_%s", op->node->name, suffix), CAL_F32, shape,
        cal_arena_copy(self->model->arena, values, cal_shape_count(&shape), sizeof *values)};
    return cal_graph_add_initializer(self->model, op->graph, &tensor)->name;
}

/* The main graph holds it, which every branch can see. */
static const char *share_ints(cal_editor *self, int rank, const int64_t *values, size_t count)
{
    cal_model *model = self->model;
    const char *key = rank ? "ints" : "int";
    CAL_EACH (value, values, count)
        key = cal_arena_format(model->arena, "%s_%" PRId64, key, *value);
    if (!cal_map_has(&self->constants, key)) {
        cal_tensor tensor = {cal_model_fresh_name(model, "%s", key),
                             CAL_I64,
                             {rank, {(int64_t)count}},
                             cal_arena_copy(model->arena, values, count, sizeof *values)};
        cal_map_put(&self->constants, key,
                    cal_graph_add_initializer(model, model->proto->graph, &tensor)->name);
    }
    return cal_map_get(&self->constants, key);
}

const char *cal_edit_ints(cal_editor *self, const int64_t *values, size_t count)
{
    return share_ints(self, 1, values, count);
}

const char *cal_edit_scalar(cal_editor *self, int64_t value)
{
    return share_ints(self, 0, &value, 1);
}

const cal_size_facts *cal_edit_sizes(cal_editor *self, const cal_value *value)
{
    if (!self->sizes)
        self->sizes = cal_sizes_infer(self->model, self->index);
    return &self->sizes[value->id];
}
