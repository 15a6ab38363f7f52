#include "engine/graph/slice.h"

#include "engine/graph/edit.h"

size_t cal_value_read_until(const cal_value *value)
{
    return value->use_count ? value->uses[value->use_count - 1].op->id + 1 : 0;
}

bool *cal_slice_starts(const cal_model *model, const cal_index *index)
{
    const cal_graph *graph = model->proto->graph;
    /* By operator: the change in how many values are alive that a slice could not be given. */
    CAL_AUTO ptrdiff_t *changes = cal_alloc(index->op_count + 1, sizeof *changes);
    CAL_EACH (value, index->values, index->value_count) {
        if (value->graph != graph || value->constant || !value->use_count ||
            cal_dtype_bytes(value->dtype))
            continue;
        changes[value->producer ? value->producer->id + 1 : 0]++;
        changes[cal_value_read_until(value)]--;
    }
    bool *starts = cal_alloc(index->op_count + 1, sizeof *starts);
    ptrdiff_t alive = 0;
    for (size_t at = 0; at <= index->op_count; at++) {
        alive += changes[at];
        starts[at] = at == 0 || (!alive && index->ops[at - 1].graph == graph);
    }
    return starts;
}

/* Without its shape: an inferred one may be wrong, and the runtime holds inputs to theirs. */
static Onnx__ValueInfoProto *declare(cal_model *slice, const cal_value *value)
{
    return cal_value_info_create(slice, value->name, value->dtype, NULL);
}

static void bring_in(cal_model *slice, const cal_value *value)
{
    cal_graph *graph = slice->proto->graph;
    const cal_initializer *stored = value->constant ? value->constant : value->fallback;
    if (stored)
        CAL_APPEND(slice, graph, initializer, cal_message_clone(slice->arena, stored));
    else
        CAL_APPEND(slice, graph, input, declare(slice, value));
}

cal_model *cal_model_slice(const cal_model *model, const cal_index *index, size_t first, size_t end)
{
    const cal_graph *whole = model->proto->graph;
    cal_model *slice = cal_model_create_like(model);
    cal_graph *graph = slice->proto->graph;
    CAL_SCOPED(cal_map) brought = {0};
    CAL_EACH (op, index->ops + first, end - first) {
        CAL_EACH (input, op->inputs, op->node->n_input) {
            const cal_value *value = *input;
            if (!value || value->graph != whole || cal_map_has(&brought, value->name) ||
                (value->producer && value->producer->id >= first))
                continue;
            cal_map_put(&brought, value->name, NULL);
            bring_in(slice, value);
        }
        if (op->graph != whole)
            continue;
        CAL_APPEND(slice, graph, node, cal_message_clone(slice->arena, op->node));
        CAL_EACH (output, op->outputs, op->node->n_output)
            if (*output && cal_value_read_until(*output) > end)
                CAL_APPEND(slice, graph, output, declare(slice, *output));
    }
    return slice;
}
