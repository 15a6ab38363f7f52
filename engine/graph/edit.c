#include "engine/graph/edit.h"

#include "engine/graph/private.h"
#include "engine/graph/store.h"

#include <string.h>

bool cal_node_is(const cal_node *node, const char *op_type)
{
    return cal_equal(node->op_type, op_type) && cal_domain_is_default(node->domain);
}

bool cal_node_is_any(const cal_node *node, const char *const *op_types)
{
    return cal_domain_is_default(node->domain) && cal_is_one_of(node->op_type, op_types);
}

const char *cal_node_input(const cal_node *node, size_t slot)
{
    return slot < node->n_input && *node->input[slot] ? node->input[slot] : NULL;
}

void cal_node_set_input(cal_model *model, cal_node *node, size_t slot, const char *name)
{
    while (node->n_input <= slot)
        CAL_APPEND(model, node, input, "");
    node->input[slot] = cal_model_keep_name(model, name ? name : "");
}

void cal_node_set_output(cal_model *model, cal_node *node, size_t slot, const char *name)
{
    while (node->n_output <= slot)
        CAL_APPEND(model, node, output, "");
    node->output[slot] = cal_model_keep_name(model, name ? name : "");
}

Onnx__AttributeProto *cal_attr(const cal_node *node, const char *name)
{
    CAL_EACH (attribute, node->attribute, node->n_attribute)
        if (cal_equal((*attribute)->name, name))
            return *attribute;
    return NULL;
}

int64_t cal_attr_int(const cal_node *node, const char *name, int64_t fallback)
{
    const Onnx__AttributeProto *attribute = cal_attr(node, name);
    return attribute ? attribute->i : fallback;
}

float cal_attr_float(const cal_node *node, const char *name, float fallback)
{
    const Onnx__AttributeProto *attribute = cal_attr(node, name);
    return attribute ? attribute->f : fallback;
}

bool cal_attr_is_text(const cal_node *node, const char *name, const char *text)
{
    const Onnx__AttributeProto *attribute = cal_attr(node, name);
    return attribute && attribute->s.len == strlen(text) &&
           (!*text || !memcmp(attribute->s.data, text, attribute->s.len));
}

void cal_attr_remove(cal_node *node, const char *name)
{
    size_t kept = 0;
    CAL_EACH (attribute, node->attribute, node->n_attribute)
        if (!cal_equal((*attribute)->name, name))
            node->attribute[kept++] = *attribute;
    node->n_attribute = kept;
}

static Onnx__AttributeProto *replace_attribute(cal_model *model, cal_node *node, const char *name,
                                               Onnx__AttributeProto__AttributeType type)
{
    Onnx__AttributeProto *attribute = CAL_MESSAGE(model, attribute_proto);
    attribute->name = cal_arena_format(model->arena, "%s", name);
    attribute->has_type = true;
    attribute->type = type;
    cal_attr_remove(node, name);
    CAL_APPEND(model, node, attribute, attribute);
    return attribute;
}

void cal_attr_set_int(cal_model *model, cal_node *node, const char *name, int64_t value)
{
    Onnx__AttributeProto *attribute =
        replace_attribute(model, node, name, ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INT);
    attribute->has_i = true;
    attribute->i = value;
}

void cal_attr_set_float(cal_model *model, cal_node *node, const char *name, float value)
{
    Onnx__AttributeProto *attribute =
        replace_attribute(model, node, name, ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__FLOAT);
    attribute->has_f = true;
    attribute->f = value;
}

void cal_attr_set_ints(cal_model *model, cal_node *node, const char *name, const int64_t *values,
                       size_t count)
{
    Onnx__AttributeProto *attribute =
        replace_attribute(model, node, name, ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INTS);
    attribute->n_ints = count;
    attribute->ints = count ? cal_arena_copy(model->arena, values, count, sizeof *values) : NULL;
}

void cal_attr_set_text(cal_model *model, cal_node *node, const char *name, const char *text)
{
    Onnx__AttributeProto *attribute =
        replace_attribute(model, node, name, ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__STRING);
    attribute->has_s = true;
    attribute->s.len = strlen(text);
    attribute->s.data = cal_arena_copy(model->arena, text, strlen(text) + 1, 1);
}

cal_graph *cal_attr_set_graph(cal_model *model, cal_node *node, const char *name)
{
    Onnx__AttributeProto *attribute =
        replace_attribute(model, node, name, ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__GRAPH);
    attribute->g = CAL_MESSAGE(model, graph_proto);
    attribute->g->name = attribute->name;
    return attribute->g;
}

cal_node *cal_graph_add_node(cal_model *model, cal_graph *graph, const char *op_type,
                             const char *const *inputs, const char *output)
{
    cal_node *node = CAL_MESSAGE(model, node_proto);
    node->op_type = cal_arena_format(model->arena, "%s", op_type);
    node->name = cal_model_fresh_name(model, "%s/%s", output, op_type);
    for (size_t slot = 0; inputs[slot]; slot++)
        cal_node_set_input(model, node, slot, inputs[slot]);
    cal_node_set_output(model, node, 0, output);
    CAL_APPEND(model, graph, node, node);
    return node;
}

cal_node *cal_graph_add_reshape(cal_model *model, cal_graph *graph, const char *input,
                                const cal_shape *shape, const char *output)
{
    cal_tensor sizes = {cal_model_fresh_name(model, "%s_shape", output),
                        CAL_I64,
                        {1, {shape->rank}},
                        cal_arena_copy(model->arena, shape->dims, CAL_MAX_RANK, sizeof(int64_t))};
    cal_graph_add_initializer(model, graph, &sizes);
    return cal_graph_add_node(model, graph, "Reshape", CAL_NAMES(input, sizes.name), output);
}

void cal_graph_remove_node(cal_graph *graph, const cal_node *node)
{
    size_t kept = 0;
    CAL_EACH (other, graph->node, graph->n_node)
        if (*other != node)
            graph->node[kept++] = *other;
    graph->n_node = kept;
}

cal_initializer *cal_graph_add_initializer(cal_model *model, cal_graph *graph,
                                           const cal_tensor *tensor)
{
    cal_initializer *initializer = CAL_MESSAGE(model, tensor_proto);
    initializer->name = cal_model_keep_name(model, tensor->name);
    initializer->has_data_type = true;
    initializer->data_type = (int32_t)tensor->dtype;
    initializer->n_dims = (size_t)tensor->shape.rank;
    if (initializer->n_dims)
        initializer->dims =
            cal_arena_copy(model->arena, tensor->shape.dims, initializer->n_dims, sizeof(int64_t));
    size_t bits = cal_shape_count(&tensor->shape) * cal_dtype_bits(initializer->data_type);
    initializer->has_raw_data = true;
    initializer->raw_data = (ProtobufCBinaryData){(bits + 7) / 8, tensor->data};
    CAL_APPEND(model, graph, initializer, initializer);
    return initializer;
}

const char *cal_graph_add_ints(cal_model *model, cal_graph *graph, const int64_t *values,
                               size_t count)
{
    cal_tensor list = {cal_model_fresh_name(model, "ints"),
                       CAL_I64,
                       {1, {(int64_t)count}},
                       cal_arena_copy(model->arena, values, count, sizeof *values)};
    return cal_graph_add_initializer(model, graph, &list)->name;
}

cal_tensor cal_initializer_view(const cal_initializer *initializer)
{
    cal_tensor view = {.name = initializer->name,
                       .dtype = (cal_dtype)initializer->data_type,
                       .shape.rank = (int)initializer->n_dims,
                       .data = initializer->raw_data.data};
    for (size_t i = 0; i < initializer->n_dims; i++)
        view.shape.dims[i] = initializer->dims[i];
    return view;
}

static Onnx__TensorShapeProto *shape_message(cal_model *model, const cal_shape *shape)
{
    Onnx__TensorShapeProto *message = CAL_MESSAGE(model, tensor_shape_proto);
    for (int i = 0; i < shape->rank; i++) {
        Onnx__TensorShapeProto__Dimension *dim = CAL_MESSAGE(model, tensor_shape_proto__dimension);
        if (shape->dims[i] >= 0) {
            dim->value_case = ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE;
            dim->dim_value = shape->dims[i];
        }
        CAL_APPEND(model, message, dim, dim);
    }
    return message;
}

Onnx__ValueInfoProto *cal_value_info_create(cal_model *model, const char *name, cal_dtype dtype,
                                            const cal_shape *shape)
{
    Onnx__ValueInfoProto *info = CAL_MESSAGE(model, value_info_proto);
    info->name = cal_model_keep_name(model, name);
    if (dtype == CAL_UNDEFINED)
        return info;
    Onnx__TypeProto__Tensor *tensor = CAL_MESSAGE(model, type_proto__tensor);
    tensor->has_elem_type = true;
    tensor->elem_type = (int32_t)dtype;
    if (shape && shape->rank >= 0)
        tensor->shape = shape_message(model, shape);
    info->type = CAL_MESSAGE(model, type_proto);
    info->type->value_case = ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE;
    info->type->tensor_type = tensor;
    return info;
}
