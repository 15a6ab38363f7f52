#include "engine/rewrite/qdq.h"

enum { OPSET_BLOCKS = 21 };

const char *cal_rewriter_constant(cal_rewriter *self, cal_graph *graph, const char *stem,
                                  const char *suffix, cal_tensor tensor)
{
    tensor.name = cal_model_fresh_name(self->model, "%s_%s", stem, suffix);
    return cal_graph_add_initializer(self->model, graph, &tensor)->name;
}

cal_qdq cal_qdq_open(cal_rewriter *self, cal_graph *graph, const char *stem,
                     const cal_scaling *scaling)
{
    size_t count = cal_shape_count(&scaling->shape);
    float *scales = cal_arena_alloc(self->model->arena, count, sizeof *scales);
    CAL_AUTO float *levels = cal_alloc(count, sizeof *levels);
    for (size_t i = 0; i < count; i++) {
        scales[i] = scaling->params[i].scale;
        levels[i] = (float)scaling->params[i].zero_point;
    }
    void *zero_points =
        cal_arena_alloc(self->model->arena, cal_qtype_packed_bytes(scaling->type, count), 1);
    cal_qtype_pack(scaling->type, levels, count, zero_points);

    self->opset = CAL_MAX(self->opset, scaling->type->opset);
    if (scaling->block_size)
        self->opset = CAL_MAX(self->opset, OPSET_BLOCKS);
    cal_qdq qdq = {*scaling, graph, NULL, NULL};
    qdq.scale = cal_rewriter_constant(self, graph, stem, "scale",
                                      (cal_tensor){NULL, CAL_F32, scaling->shape, scales});
    qdq.zero_point = cal_rewriter_constant(
        self, graph, stem, "zero_point",
        (cal_tensor){NULL, scaling->type->dtype, scaling->shape, zero_points});
    return qdq;
}

const char *cal_qdq_add(cal_rewriter *self, const cal_qdq *qdq, const char *op_type,
                        const char *input, const char *output)
{
    cal_node *node = cal_graph_add_node(self->model, qdq->graph, op_type,
                                        CAL_NAMES(input, qdq->scale, qdq->zero_point), output);
    if (qdq->scaling.shape.rank > 0)
        cal_attr_set_int(self->model, node, "axis", qdq->scaling.axis);
    if (qdq->scaling.block_size)
        cal_attr_set_int(self->model, node, "block_size", (int64_t)qdq->scaling.block_size);
    return output;
}

const char *cal_rewriter_fence(cal_rewriter *self, cal_graph *graph, const char *name)
{
    /* A Sum of one input. An Identity would be removed. */
    const char *copy = cal_model_fresh_name(self->model, "%s_unfused", name);
    cal_graph_add_node(self->model, graph, "Sum", CAL_NAMES(name), copy);
    return copy;
}

void cal_rewriter_retype(cal_rewriter *self, const char *name, cal_dtype dtype)
{
    cal_graph *graph = self->model->proto->graph;
    const struct {
        Onnx__ValueInfoProto **items;
        size_t count;
    } lists[] = {{graph->input, graph->n_input},
                 {graph->output, graph->n_output},
                 {graph->value_info, graph->n_value_info}};
    for (size_t i = 0; i < CAL_COUNT(lists); i++)
        CAL_EACH (info, lists[i].items, lists[i].count)
            if (cal_equal((*info)->name, name) && (*info)->type && (*info)->type->tensor_type)
                (*info)->type->tensor_type->elem_type = (int32_t)dtype;
}
