#include "engine/rewrite/qdq.h"

enum { OPSET_BLOCKS = 21 };

const char *cal_rewriter_constant(cal_rewriter *self, cal_graph *graph, const char *stem,
                                  const char *suffix, cal_tensor tensor)
{
    tensor.name = cal_model_fresh_name(self->model, "%s_%s", stem, suffix);
    return cal_graph_add_initializer(self->model, graph, &tensor)->name;
}

const cal_op *cal_rewriter_op(const cal_rewriter *self, const cal_layer *layer)
{
    return &self->index->ops[layer->op->id];
}

cal_node *cal_rewriter_apply(cal_rewriter *self, cal_graph *graph, const char *op_type,
                             const char *suffix, const char *const *inputs)
{
    return cal_graph_add_node(self->model, graph, op_type, inputs,
                              cal_model_fresh_name(self->model, "%s_%s", inputs[0], suffix));
}

const char *cal_rewriter_cast(cal_rewriter *self, cal_graph *graph, const char *name,
                              cal_dtype dtype)
{
    cal_node *node = cal_rewriter_apply(self, graph, "Cast", "cast", CAL_NAMES(name));
    cal_attr_set_int(self->model, node, "to", dtype);
    return node->output[0];
}

const char *cal_rewriter_reshape(cal_rewriter *self, cal_graph *graph, const char *name,
                                 const cal_shape *shape)
{
    return cal_graph_add_reshape(self->model, graph, name, shape,
                                 cal_model_fresh_name(self->model, "%s_reshaped", name))
        ->output[0];
}

void cal_rewriter_retarget(cal_rewriter *self, cal_node *node, char *op_type)
{
    node->op_type = op_type;
    node->domain = "com.microsoft";
    cal_model_import(self->model, node->domain, 1);
}

const char *cal_rewriter_scales(cal_rewriter *self, cal_graph *graph, const char *stem,
                                const cal_qparams *params, cal_shape shape, bool halved)
{
    size_t count = cal_shape_count(&shape);
    cal_tensor tensor = {NULL, halved ? CAL_F16 : CAL_F32, shape, NULL};
    tensor.data = cal_arena_alloc(self->model->arena, count, cal_dtype_bytes(tensor.dtype));
    for (size_t i = 0; i < count; i++) {
        if (halved)
            ((uint16_t *)tensor.data)[i] = cal_float_to_half(params[i].scale);
        else
            ((float *)tensor.data)[i] = params[i].scale;
    }
    const char *name = cal_rewriter_constant(self, graph, stem, "scale", tensor);
    return halved ? cal_rewriter_cast(self, graph, name, CAL_F32) : name;
}

const char *cal_rewriter_zero_points(cal_rewriter *self, cal_graph *graph, const char *stem,
                                     const cal_qtype *type, const cal_qparams *params,
                                     cal_shape shape)
{
    size_t count = cal_shape_count(&shape);
    CAL_AUTO float *levels = cal_alloc(count, sizeof *levels);
    for (size_t i = 0; i < count; i++)
        levels[i] = (float)params[i].zero_point;
    void *packed = cal_arena_alloc(self->model->arena, cal_qtype_packed_bytes(type, count), 1);
    cal_qtype_pack(type, levels, count, packed);
    return cal_rewriter_constant(self, graph, stem, "zero_point",
                                 (cal_tensor){NULL, type->dtype, shape, packed});
}

cal_qdq cal_qdq_open(cal_rewriter *self, cal_graph *graph, const char *stem,
                     const cal_scaling *scaling)
{
    self->opset = CAL_MAX(self->opset, scaling->type->opset);
    if (scaling->block_size)
        self->opset = CAL_MAX(self->opset, OPSET_BLOCKS);
    cal_qdq qdq = {*scaling, graph, NULL, NULL};
    qdq.scale = cal_rewriter_scales(self, graph, stem, scaling->params, scaling->shape, false);
    qdq.zero_point =
        cal_rewriter_zero_points(self, graph, stem, scaling->type, scaling->params, scaling->shape);
    return qdq;
}

cal_node *cal_qdq_add(cal_rewriter *self, const cal_qdq *qdq, const char *op_type,
                      const char *input, const char *output)
{
    cal_node *node = cal_graph_add_node(self->model, qdq->graph, op_type,
                                        CAL_NAMES(input, qdq->scale, qdq->zero_point), output);
    node->name = cal_model_fresh_name(self->model, "%c", *op_type); /* a model has hundreds */
    if (qdq->scaling.shape.rank > 0)
        cal_attr_set_int(self->model, node, "axis", qdq->scaling.axis);
    if (qdq->scaling.block_size)
        cal_attr_set_int(self->model, node, "block_size", (int64_t)qdq->scaling.block_size);
    return node;
}

const char *cal_rewriter_fence(cal_rewriter *self, cal_graph *graph, const char *name)
{
    /* A Sum of one input. An Identity would be removed. */
    return cal_rewriter_apply(self, graph, "Sum", "unfused", CAL_NAMES(name))->output[0];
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
