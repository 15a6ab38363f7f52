/* Float16 becomes float32, which QuantizeLinear takes at every opset and the CPU computes in. */
#include "engine/prepare/passes.h"

static bool names_half_type(const Onnx__AttributeProto *attribute)
{
    return attribute->i == CAL_F16 &&
           cal_is_one_of(attribute->name, CAL_NAMES("to", "dtype", "output_datatype"));
}

static bool is_not_half(void *user, ProtobufCMessage *message)
{
    (void)user;
    if (message->descriptor == &onnx__tensor_proto__descriptor)
        return ((cal_initializer *)message)->data_type != CAL_F16;
    if (message->descriptor == &onnx__type_proto__tensor__descriptor)
        return ((Onnx__TypeProto__Tensor *)message)->elem_type != CAL_F16;
    return message->descriptor != &onnx__attribute_proto__descriptor ||
           !names_half_type((Onnx__AttributeProto *)message);
}

bool cal_uses_float16(const cal_model *model)
{
    return !cal_message_walk(model->proto, is_not_half, NULL);
}

typedef struct {
    cal_model *model;
    cal_error *err;
} widening;

static bool widen_values(const widening *work, cal_initializer *tensor)
{
    size_t count = tensor->raw_data.len / sizeof(uint16_t);
    const uint16_t *halves = cal_initializer_view(tensor).data;
    float *floats = cal_arena_try_alloc(work->model->arena, count + 1, sizeof *floats, work->err);
    if (!floats)
        return false;
    for (size_t i = 0; i < count; i++)
        floats[i] = cal_half_to_float(halves[i]);
    tensor->data_type = CAL_F32;
    tensor->raw_data = (ProtobufCBinaryData){count * sizeof *floats, (uint8_t *)floats};
    return true;
}

static bool widen(void *user, ProtobufCMessage *message)
{
    if (is_not_half(NULL, message))
        return true;
    if (message->descriptor == &onnx__tensor_proto__descriptor)
        return widen_values(user, (cal_initializer *)message);
    if (message->descriptor == &onnx__attribute_proto__descriptor)
        ((Onnx__AttributeProto *)message)->i = CAL_F32;
    else
        ((Onnx__TypeProto__Tensor *)message)->elem_type = CAL_F32;
    return true;
}

/* Moves a float16 input or output's place in the graph to a float32 twin, behind a Cast. */
static void add_boundary_cast(cal_model *model, cal_value *value)
{
    if (!value || value->dtype != CAL_F16 || (!value->producer && !value->use_count))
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

    const char *from = value->is_input ? value->name : twin;
    const char *to = value->is_input ? twin : value->name;
    cal_node *cast = cal_graph_add_node(model, model->proto->graph, "Cast", CAL_NAMES(from), to);
    cal_attr_set_int(model, cast, "to", value->is_input ? CAL_F32 : CAL_F16);
    value->dtype = CAL_F32;
}

cal_status cal_widen_float16(cal_model *model, cal_error *err)
{
    if (!cal_uses_float16(model))
        return CAL_OK;
    CAL_OWNED(cal_index) index = cal_index_create(model);
    cal_graph *graph = model->proto->graph, inside = *graph;
    inside.n_input = inside.n_output = 0;
    if (!cal_message_walk(&inside, widen, &(widening){model, err}))
        return CAL_NO_MEMORY;
    size_t kept = 0;
    CAL_EACH (info, graph->value_info, graph->n_value_info) {
        const cal_value *value = cal_index_find(index, (*info)->name);
        if (value && !value->is_output)
            graph->value_info[kept++] = *info;
    }
    graph->n_value_info = kept;
    CAL_EACH (input, graph->input, graph->n_input)
        add_boundary_cast(model, cal_index_find(index, (*input)->name));
    CAL_EACH (output, graph->output, graph->n_output)
        add_boundary_cast(model, cal_index_find(index, (*output)->name));
    cal_model_tidy(model);
    return CAL_OK;
}
