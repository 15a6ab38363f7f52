/* Float16 and bfloat16 become float32, which QuantizeLinear takes at every opset and the CPU
 * computes in. */
#include "engine/prepare/passes.h"
#include "engine/runtime/unknown.h"

typedef struct {
    cal_dtype half;
    cal_model *model;
    cal_error *err;
} widening;

static bool is_not_converted_to_half(void *user, ProtobufCMessage *message)
{
    const Onnx__AttributeProto *attribute = (Onnx__AttributeProto *)message;
    return message->descriptor != &onnx__attribute_proto__descriptor ||
           attribute->i != ((widening *)user)->half ||
           !cal_is_one_of(attribute->name, CAL_NAMES("to", "dtype", "output_datatype"));
}

static bool is_not_half(void *user, ProtobufCMessage *message)
{
    int half = (int)((widening *)user)->half;
    if (message->descriptor == &onnx__tensor_proto__descriptor)
        return ((cal_initializer *)message)->data_type != half;
    if (message->descriptor == &onnx__type_proto__tensor__descriptor)
        return ((Onnx__TypeProto__Tensor *)message)->elem_type != half;
    return is_not_converted_to_half(user, message);
}

bool cal_uses_half(const cal_model *model, cal_dtype half)
{
    return !cal_message_walk(model->proto, is_not_half, &(widening){.half = half});
}

bool cal_computes_in_bfloat16(const cal_model *model)
{
    if (!cal_uses_half(model, CAL_BF16))
        return false;
    CAL_OWNED(cal_index) index = cal_index_create(model);
    CAL_EACH (value, index->values, index->value_count)
        CAL_EACH (use, value->uses, value->dtype == CAL_BF16 ? value->use_count : 0)
            if (!cal_node_is(use->op->node, "Cast"))
                return true;
    return !cal_message_walk(model->proto, is_not_converted_to_half, &(widening){.half = CAL_BF16});
}

static bool widen_values(const widening *work, cal_initializer *tensor)
{
    size_t count = tensor->raw_data.len / sizeof(uint16_t);
    cal_tensor halves = cal_initializer_view(tensor);
    float *floats = cal_arena_try_alloc(work->model->arena, count + 1, sizeof *floats, work->err);
    if (!floats)
        return false;
    for (size_t i = 0; i < count; i++)
        floats[i] = (float)cal_tensor_at(&halves, i);
    tensor->data_type = CAL_F32;
    tensor->raw_data = (ProtobufCBinaryData){count * sizeof *floats, (uint8_t *)floats};
    return true;
}

static bool widen(void *user, ProtobufCMessage *message)
{
    if (is_not_half(user, message))
        return true;
    if (message->descriptor == &onnx__tensor_proto__descriptor)
        return widen_values(user, (cal_initializer *)message);
    if (message->descriptor == &onnx__attribute_proto__descriptor)
        ((Onnx__AttributeProto *)message)->i = CAL_F32;
    else
        ((Onnx__TypeProto__Tensor *)message)->elem_type = CAL_F32;
    return true;
}

/* ONNX Runtime 1.24 crashes as it optimises a Cast that reads an optional float16 input itself. */
static const char *copy_of(cal_model *model, const char *name)
{
    cal_graph *graph = model->proto->graph;
    const char *shape = cal_model_fresh_name(model, "%s/shape", name);
    const char *copy = cal_model_fresh_name(model, "%s/copy", name);
    cal_graph_add_node(model, graph, "Shape", CAL_NAMES(name), shape);
    cal_graph_add_node(model, graph, "Reshape", CAL_NAMES(name, shape), copy);
    return copy;
}

/* Moves a narrow input or output's place in the graph to a float32 twin, behind a Cast. */
static void add_boundary_cast(cal_model *model, cal_dtype half, cal_value *value)
{
    if (!value || value->dtype != half || (!value->producer && !value->use_count))
        return;
    char *twin = cal_model_fresh_name(model, "%s/float32", value->name);
    CAL_EACH (use, value->uses, value->use_count)
        use->op->node->input[use->slot] = twin;
    cal_node *producer = value->producer ? value->producer->node : NULL;
    for (size_t slot = 0; producer && slot < producer->n_output; slot++)
        if (cal_equal(producer->output[slot], value->name))
            producer->output[slot] = twin;
    if (value->constant)
        value->constant->name = twin;

    const char *from = !value->is_input  ? twin
                       : value->fallback ? copy_of(model, value->name)
                                         : value->name;
    const char *to = value->is_input ? twin : value->name;
    cal_node *cast = cal_graph_add_node(model, model->proto->graph, "Cast", CAL_NAMES(from), to);
    cal_attr_set_int(model, cast, "to", value->is_input ? CAL_F32 : half);
    value->dtype = CAL_F32;
}

cal_status cal_widen(cal_model *model, cal_dtype half, cal_error *err)
{
    if (!cal_uses_half(model, half))
        return CAL_OK;
    const cal_node *unknown = cal_find_unknown_operator(model);
    if (unknown)
        return cal_fail_unknown_operator(unknown, "to tell whether it takes float32", err);
    CAL_OWNED(cal_index) index = cal_index_create(model);
    cal_graph *graph = model->proto->graph, inside = *graph;
    inside.n_input = inside.n_output = 0;
    /* An optional input's default keeps the input's type. */
    CAL_AUTO cal_initializer **constants = cal_alloc(graph->n_initializer + 1, sizeof(void *));
    inside.initializer = constants;
    inside.n_initializer = 0;
    CAL_EACH (initializer, graph->initializer, graph->n_initializer)
        if (!cal_index_find(index, (*initializer)->name)->is_input)
            constants[inside.n_initializer++] = *initializer;
    if (!cal_message_walk(&inside, widen, &(widening){half, model, err}))
        return CAL_NO_MEMORY;
    size_t kept = 0;
    CAL_EACH (info, graph->value_info, graph->n_value_info) {
        const cal_value *value = cal_index_find(index, (*info)->name);
        if (value && !value->is_output)
            graph->value_info[kept++] = *info;
    }
    graph->n_value_info = kept;
    CAL_EACH (input, graph->input, graph->n_input)
        add_boundary_cast(model, half, cal_index_find(index, (*input)->name));
    CAL_EACH (output, graph->output, graph->n_output)
        add_boundary_cast(model, half, cal_index_find(index, (*output)->name));
    cal_model_tidy(model);
    return CAL_OK;
}
