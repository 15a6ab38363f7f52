#include "engine/graph/index.h"

#include "engine/graph/edit.h"

/* An upper bound on the operators and values of a graph, so that their arrays never move. */
static void measure(const cal_graph *graph, size_t *ops, size_t *values)
{
    *ops += graph->n_node;
    *values += graph->n_input + graph->n_initializer;
    CAL_EACH (node, graph->node, graph->n_node) {
        *values += (*node)->n_output;
        CAL_EACH (attribute, (*node)->attribute, (*node)->n_attribute)
            if ((*attribute)->g)
                measure((*attribute)->g, ops, values);
    }
}

static cal_value *define(cal_index *index, cal_graph *graph, const char *name)
{
    cal_value *value = cal_index_find(index, name);
    if (value)
        return value;
    value = &index->values[index->value_count];
    *value =
        (cal_value){.name = name, .id = index->value_count++, .graph = graph, .shape.rank = -1};
    cal_map_put(&index->by_name, name, value);
    return value;
}

static void declare(cal_value *value, const Onnx__ValueInfoProto *info)
{
    cal_port port = cal_port_of(info);
    if (!value || value->constant || port.dtype == CAL_UNDEFINED)
        return;
    value->dtype = port.dtype;
    if (port.shape.rank >= 0)
        value->shape = port.shape;
}

static void add_op(cal_index *index, cal_graph *graph, cal_node *node)
{
    cal_op *op = &index->ops[index->op_count];
    *op = (cal_op){.node = node, .graph = graph, .id = index->op_count++};
    op->inputs = cal_arena_alloc(index->arena, node->n_input + 1, sizeof(cal_value *));
    op->outputs = cal_arena_alloc(index->arena, node->n_output + 1, sizeof(cal_value *));
    for (size_t slot = 0; slot < node->n_output; slot++) {
        if (!*node->output[slot])
            continue;
        op->outputs[slot] = define(index, graph, node->output[slot]);
        op->outputs[slot]->producer = op;
    }
}

static void add_graph(cal_index *index, cal_graph *graph)
{
    CAL_EACH (input, graph->input, graph->n_input) {
        cal_value *value = define(index, graph, (*input)->name);
        value->is_input = true;
        declare(value, *input);
    }
    CAL_EACH (initializer, graph->initializer, graph->n_initializer) {
        cal_value *value = define(index, graph, (*initializer)->name);
        if (value->is_input) {
            value->fallback = *initializer;
            value->replaceable = true;
            continue;
        }
        cal_tensor view = cal_initializer_view(*initializer);
        value->constant = *initializer;
        value->dtype = view.dtype;
        value->shape = view.shape;
    }
    CAL_EACH (node, graph->node, graph->n_node) {
        CAL_EACH (attribute, (*node)->attribute, (*node)->n_attribute)
            if ((*attribute)->g)
                add_graph(index, (*attribute)->g);
        add_op(index, graph, *node);
    }
    CAL_EACH (info, graph->value_info, graph->n_value_info)
        declare(cal_index_find(index, (*info)->name), *info);
    CAL_EACH (output, graph->output, graph->n_output) {
        cal_value *value = cal_index_find(index, (*output)->name);
        declare(value, *output);
        if (value)
            value->is_output = true;
    }
}

static void link_uses(cal_index *index)
{
    CAL_EACH (op, index->ops, index->op_count)
        for (size_t slot = 0; slot < op->node->n_input; slot++) {
            op->inputs[slot] = cal_index_find(index, cal_node_input(op->node, slot));
            if (op->inputs[slot])
                op->inputs[slot]->use_count++;
        }
    CAL_EACH (value, index->values, index->value_count) {
        value->uses = cal_arena_alloc(index->arena, value->use_count + 1, sizeof *value->uses);
        value->use_count = 0;
    }
    CAL_EACH (op, index->ops, index->op_count)
        for (size_t slot = 0; slot < op->node->n_input; slot++) {
            cal_value *value = op->inputs[slot];
            if (value)
                value->uses[value->use_count++] = (cal_use){op, slot};
        }
}

static void find_replaceable(const cal_op *op)
{
    bool any = false;
    CAL_EACH (input, op->inputs, op->node->n_input) {
        if (*input && !(*input)->replaceable && !(*input)->constant)
            return;
        any |= *input && (*input)->replaceable;
    }
    /* A nested graph may read any tensor. */
    CAL_EACH (attribute, op->node->attribute, op->node->n_attribute)
        any &= !(*attribute)->g;
    CAL_EACH (output, op->outputs, op->node->n_output)
        if (*output)
            (*output)->replaceable = any;
}

cal_index *cal_index_create(const cal_model *model)
{
    size_t ops = 1, values = 1;
    measure(model->proto->graph, &ops, &values);
    cal_index *index = cal_alloc(1, sizeof *index);
    index->arena = cal_arena_create();
    index->ops = cal_arena_alloc(index->arena, ops, sizeof *index->ops);
    index->values = cal_arena_alloc(index->arena, values, sizeof *index->values);
    add_graph(index, model->proto->graph);
    link_uses(index);
    CAL_EACH (op, index->ops, index->op_count)
        find_replaceable(op);
    return index;
}

void cal_index_free(cal_index *index)
{
    if (!index)
        return;
    cal_map_clear(&index->by_name);
    cal_arena_free(index->arena);
    free(index);
}

cal_value *cal_index_find(const cal_index *index, const char *name)
{
    return name ? cal_map_get(&index->by_name, name) : NULL;
}

cal_value *cal_op_input(const cal_op *op, size_t slot)
{
    return slot < op->node->n_input ? op->inputs[slot] : NULL;
}

cal_op *cal_value_sole_reader(const cal_value *value)
{
    if (!value || value->is_output || !value->use_count)
        return NULL;
    CAL_EACH (use, value->uses, value->use_count)
        if (use->op != value->uses[0].op)
            return NULL;
    return value->uses[0].op;
}
