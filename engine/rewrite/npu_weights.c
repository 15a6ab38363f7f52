/* Works round what QNN computes wrongly. It works on the rewritten model, so that it serves float
 * and quantized layers alike. */
#include "engine/plan/target_rules.h"
#include "engine/rewrite/qdq.h"

#include <string.h>

static bool is_quantizer(const cal_op *op)
{
    return op && cal_node_is_any(op->node, CAL_NAMES("QuantizeLinear", "DequantizeLinear"));
}

/* The layer itself, or the quantizer that leads to it, whichever reads the stored weight. */
static cal_use weight_reader(cal_op *layer)
{
    cal_use use = {layer, 1};
    while (is_quantizer(use.op->inputs[use.slot]->producer))
        use = (cal_use){use.op->inputs[use.slot]->producer, 0};
    return use;
}

static void replace_constant(cal_rewriter *self, cal_use use, const char *suffix, cal_tensor tensor)
{
    const char *stem = use.op->inputs[use.slot]->name;
    cal_node_set_input(self->model, use.op->node, use.slot,
                       cal_rewriter_constant(self, use.op->graph, stem, suffix, tensor));
}

static void repeat_parameters(cal_rewriter *self, cal_op *quantizer, size_t times)
{
    for (size_t slot = 1; slot < quantizer->node->n_input; slot++) {
        cal_tensor tensor = cal_initializer_view(quantizer->inputs[slot]->constant);
        if (tensor.shape.rank != 1)
            continue;
        size_t bytes = cal_tensor_bytes(&tensor);
        char *data = cal_arena_alloc(self->model->arena, times, bytes);
        for (size_t i = 0; i < times; i++)
            memcpy(data + i * bytes, tensor.data, bytes);
        tensor.data = data;
        tensor.shape.dims[0] *= (int64_t)times;
        replace_constant(self, (cal_use){quantizer, slot}, "ungrouped", tensor);
    }
}

/* QNN misreads the weight of a ConvTranspose with groups, or does not load it. The same layer has
 * one group if its weight is zero between them. */
static cal_status ungroup(cal_rewriter *self, cal_op *layer, size_t groups, cal_error *err)
{
    cal_use reader = weight_reader(layer);
    cal_tensor weight = cal_initializer_view(reader.op->inputs[reader.slot]->constant);
    size_t channels = (size_t)weight.shape.dims[0], bytes = cal_tensor_bytes(&weight);
    if (!bytes || cal_attr(reader.op->node, "block_size"))
        return CAL_OK;
    char *data = cal_arena_try_alloc(self->model->arena, groups, bytes, err);
    if (!data)
        return CAL_NO_MEMORY;
    /* The zero points repeat along the output channels, as the scales do. */
    if (cal_node_is(reader.op->node, "DequantizeLinear") && cal_op_input(reader.op, 2)) {
        cal_tensor zeros = cal_initializer_view(reader.op->inputs[2]->constant);
        size_t size = cal_dtype_bytes(weight.dtype), count = cal_shape_count(&zeros.shape);
        size_t kernel = bytes / size / channels / (size_t)weight.shape.dims[1];
        for (size_t i = 0; i < groups * bytes / size; i++)
            memcpy(data + i * size, (char *)zeros.data + i / kernel % count * size, size);
    }
    size_t row = bytes / channels;
    for (size_t channel = 0; channel < channels; channel++)
        memcpy(data + (channel * groups + channel / (channels / groups)) * row,
               (char *)weight.data + channel * row, row);
    weight.data = data;
    weight.shape.dims[1] *= (int64_t)groups;
    replace_constant(self, reader, "ungrouped", weight);
    for (cal_op *op = layer->inputs[1]->producer; is_quantizer(op); op = op->inputs[0]->producer)
        repeat_parameters(self, op, groups);
    cal_attr_remove(layer->node, "group");
    return CAL_OK;
}

/* QNN lays a stored weight out for its first reader, and gives the others the same bytes. */
static void unshare(cal_rewriter *self, cal_op *layer, cal_map *first_readers)
{
    cal_use reader = weight_reader(layer);
    const cal_value *weight = reader.op->inputs[reader.slot];
    const cal_node *first = cal_map_get(first_readers, weight->name);
    if (!first)
        cal_map_put(first_readers, weight->name, layer->node);
    else if (!cal_equal(first->op_type, layer->node->op_type) ||
             cal_attr_int(first, "transB", 0) != cal_attr_int(layer->node, "transB", 0))
        replace_constant(self, reader, "copy", cal_initializer_view(weight->constant));
}

/* The NPU takes no nested graph, so the operator becomes the body of a Scan of one step. Unlike an
 * If, that is never folded away, and unlike a Loop, it leaves the result's shape known. */
static void leave_to_cpu(cal_model *model, const cal_op *op)
{
    const char *result = op->node->output[0];
    const char *steps = cal_model_fresh_name(model, "%s_steps", op->node->input[0]);
    const char *step = cal_model_fresh_name(model, "%s_step", op->node->input[0]);
    const char *inner = cal_model_fresh_name(model, "%s_step", result);
    const char *stacked = cal_model_fresh_name(model, "%s_steps", result);
    const char *zero = cal_graph_add_ints(model, op->graph, (int64_t[]){0}, 1);
    cal_graph_add_node(model, op->graph, "Unsqueeze", CAL_NAMES(op->node->input[0], zero), steps);
    cal_node *scan = cal_graph_add_node(model, op->graph, "Scan", CAL_NAMES(steps), stacked);
    cal_attr_set_int(model, scan, "num_scan_inputs", 1);
    cal_graph *body = cal_attr_set_graph(model, scan, "body");
    CAL_APPEND(model, body, input, cal_value_info_create(model, step, CAL_F32, NULL));
    CAL_APPEND(model, body, output, cal_value_info_create(model, inner, CAL_F32, NULL));
    cal_graph_remove_node(op->graph, op->node);
    CAL_APPEND(model, body, node, op->node);
    cal_node_set_input(model, op->node, 0, step);
    cal_node_set_output(model, op->node, 0, inner);
    if (!cal_node_is(op->node, "GroupNormalization")) {
        cal_graph_add_node(model, op->graph, "Squeeze", CAL_NAMES(stacked, zero), result);
        return;
    }
    /* ONNX infers no shape for this one. */
    const char *shape = cal_model_fresh_name(model, "%s_shape", result);
    cal_graph_add_node(model, op->graph, "Shape", CAL_NAMES(op->inputs[0]->name), shape);
    cal_graph_add_node(model, op->graph, "Reshape", CAL_NAMES(stacked, shape), result);
}

cal_status cal_rewrite_npu_weights(cal_rewriter *self, cal_error *err)
{
    CAL_EACH (op, self->index->ops, self->index->op_count)
        if (op->graph == self->model->proto->graph && cal_npu_miscomputes(op))
            leave_to_cpu(self->model, op);
    CAL_OWNED(cal_index) index = cal_index_create(self->model);
    CAL_SCOPED(cal_map) first_readers = {0};
    CAL_EACH (op, index->ops, index->op_count) {
        if (!cal_node_is_any(op->node, CAL_NAMES("Conv", "ConvTranspose", "Gemm", "MatMul")))
            continue;
        cal_use reader = weight_reader(op);
        if (!reader.op->inputs[reader.slot]->constant)
            continue;
        int64_t groups = cal_attr_int(op->node, "group", 1);
        if (groups > 1 && cal_node_is(op->node, "ConvTranspose"))
            CAL_TRY(ungroup(self, op, (size_t)groups, err));
        else
            unshare(self, op, &first_readers);
    }
    return CAL_OK;
}
