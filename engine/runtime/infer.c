/* The C API tells the types of a graph's inner tensors only to the kernels that read them. So a
 * copy of the model gets a probe on each tensor, whose kernel notes what it is told as it is
 * created. */
#include "engine/runtime/infer.h"

#include "engine/graph/edit.h"
#include "engine/graph/index.h"
#include "engine/graph/quantizers.h"
#include "engine/runtime/ort.h"

typedef struct {
    cal_model *model;
    const cal_index *index;
    Onnx__ValueInfoProto **found; /* by value id */
} survey;

/* Kernels are created on the thread that creates the session. */
static _Thread_local survey *current_survey;

static OrtStatus *read_input(const OrtKernelInfo *kernel, size_t slot, cal_tensor *tensor,
                             const char **symbols)
{
    const OrtApi *ort = cal_ort();
    OrtTypeInfo *type = NULL;
    const OrtTensorTypeAndShapeInfo *info = NULL;
    ORT_TRY(ort->KernelInfo_GetInputTypeInfo(kernel, slot, &type));
    OrtStatus *status = ort->CastTypeInfoToTensorInfo(type, &info);
    if (!status && info)
        status = cal_ort_describe(info, tensor);
    if (!status && info && symbols) {
        status = ort->GetSymbolicDimensions(info, symbols, (size_t)tensor->shape.rank);
        for (int i = 0; !status && i < tensor->shape.rank; i++)
            symbols[i] = cal_arena_format(current_survey->model->arena, "%s", symbols[i]);
    }
    ort->ReleaseTypeInfo(type);
    return status;
}

static OrtStatus *create_kernel(const OrtCustomOp *op, const OrtApi *ort, const OrtKernelInfo *info,
                                void **kernel)
{
    (void)op;
    int64_t id = 0;
    cal_tensor tensor = {0}, its_shape = {0};
    const char *symbols[CAL_MAX_RANK] = {0};
    ORT_TRY(ort->KernelInfoGetAttribute_int64(info, "value", &id));
    ORT_TRY(read_input(info, 0, &tensor, symbols));
    ORT_TRY(read_input(info, 1, &its_shape, NULL));
    /* An unknown rank reads as 0 too. Only a true scalar's Shape is known to be empty. */
    if (tensor.shape.rank == 0 && (its_shape.shape.rank != 1 || its_shape.shape.dims[0] != 0))
        tensor.shape.rank = -1;

    survey *work = current_survey;
    Onnx__ValueInfoProto *found = cal_value_info_create(work->model, work->index->values[id].name,
                                                        tensor.dtype, &tensor.shape);
    for (int i = 0; found->type && i < tensor.shape.rank; i++) {
        Onnx__TensorShapeProto__Dimension *dim = found->type->tensor_type->shape->dim[i];
        if (tensor.shape.dims[i] < 0 && symbols[i] && *symbols[i]) {
            dim->value_case = ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_PARAM;
            dim->dim_param = (char *)symbols[i];
        }
    }
    work->found[id] = found->type ? found : NULL;
    *kernel = NULL;
    return NULL;
}

static OrtStatus *compute_nothing(void *kernel, OrtKernelContext *context)
{
    (void)kernel;
    (void)context;
    return NULL;
}

static const char *get_name(const OrtCustomOp *op)
{
    (void)op;
    return "Probe";
}

static size_t input_count(const OrtCustomOp *op)
{
    (void)op;
    return 2;
}

static size_t output_count(const OrtCustomOp *op)
{
    (void)op;
    return 0;
}

static ONNXTensorElementDataType operand_type(const OrtCustomOp *op, size_t index)
{
    (void)op;
    return index ? ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64 : ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
}

const OrtCustomOp cal_probe_operator = {
    CAL_OPERATOR_DEFAULTS,
    .GetName = get_name,
    .GetInputTypeCount = input_count,
    .GetInputType = operand_type,
    .GetOutputTypeCount = output_count,
    .GetOutputType = operand_type,
    .CreateKernelV2 = create_kernel,
    .KernelComputeV2 = compute_nothing,
    .KernelDestroy = free,
};

static bool makes_container(const cal_node *node)
{
    return cal_is_one_of(node->op_type, CAL_NAMES("SequenceConstruct", "SequenceEmpty",
                                                  "SequenceErase", "SequenceInsert", "SequenceMap",
                                                  "SplitToSequence", "Optional", "ZipMap"));
}

static bool is_container_free(void *user, ProtobufCMessage *message)
{
    (void)user;
    if (message->descriptor == &onnx__node_proto__descriptor)
        return !makes_container((cal_node *)message);
    return message->descriptor != &onnx__type_proto__descriptor ||
           ((Onnx__TypeProto *)message)->value_case <= ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE;
}

/* A probe cannot take a sequence, a map or an optional. */
static bool is_surely_tensor(const cal_value *value, bool has_containers)
{
    if (!has_containers || value->dtype != CAL_UNDEFINED)
        return true;
    const cal_node *node = value->producer ? value->producer->node : NULL;
    return node && !makes_container(node) &&
           !cal_node_is_any(node, CAL_NAMES("Identity", "If", "Loop", "OptionalGetElement"));
}

/* The runtime has no Shape for a type of under a byte. */
static bool is_packed_weight(const cal_value *value)
{
    while (value->producer &&
           cal_node_is_any(value->producer->node, CAL_NAMES("Reshape", "Transpose")) &&
           value->producer->inputs[0])
        value = value->producer->inputs[0];
    return value->constant && value->dtype != CAL_STRING && !cal_dtype_bytes(value->dtype);
}

static void add_probes(cal_model *copy)
{
    bool has_containers = !cal_message_walk(copy->proto->graph, is_container_free, NULL);
    CAL_OWNED(cal_index) index = cal_index_create(copy);
    CAL_EACH (value, index->values, index->value_count) {
        /* Shape has no kernel for the types of fewer than eight bits. */
        bool is_quantized = value->producer && cal_node_quantizes(value->producer->node);
        if (value->constant || is_packed_weight(value) || is_quantized ||
            !is_surely_tensor(value, has_containers))
            continue;
        const char *shape = cal_model_fresh_name(copy, "shape%zu", value->id);
        cal_graph_add_node(copy, value->graph, "Shape", CAL_NAMES(value->name), shape);
        cal_node *probe =
            cal_graph_add_node(copy, value->graph, "Probe", CAL_NAMES(value->name, shape), shape);
        probe->n_output = 0;
        probe->domain = CAL_DOMAIN;
        cal_attr_set_int(copy, probe, "value", (int64_t)value->id);
    }
    cal_model_import(copy, CAL_DOMAIN, 1);
}

/* Only the shapes of large float weights matter here, so the runtime is spared copying them. */
static void make_weights_inputs(cal_model *copy)
{
    cal_graph *graph = copy->proto->graph;
    CAL_SCOPED(cal_map) optional = {0};
    CAL_EACH (input, graph->input, graph->n_input)
        cal_map_put(&optional, (*input)->name, NULL);
    size_t kept = 0;
    CAL_EACH (weight, graph->initializer, graph->n_initializer) {
        cal_tensor view = cal_initializer_view(*weight);
        if (view.dtype == CAL_F32 && (*weight)->raw_data.len >= 4096 &&
            !cal_map_has(&optional, view.name))
            CAL_APPEND(copy, graph, input,
                       cal_value_info_create(copy, view.name, view.dtype, &view.shape));
        else
            graph->initializer[kept++] = *weight;
    }
    graph->n_initializer = kept;
}

static OrtStatus *configure(OrtSessionOptions **out)
{
    ORT_TRY(cal_ort_options(ORT_DISABLE_ALL, out));
    return cal_ort()->AddSessionConfigEntry(*out, "session.disable_prepacking", "1");
}

static cal_status take_survey(survey *work, cal_error *err)
{
    CAL_OWNED(cal_model) copy = cal_model_clone(work->model);
    add_probes(copy);
    make_weights_inputs(copy);
    OrtSessionOptions *options = NULL;
    OrtSession *session = NULL;
    cal_status status = cal_ort_check(configure(&options), "runtime_unavailable",
                                      "ONNX Runtime refuses its settings", err);
    current_survey = work;
    if (status == CAL_OK)
        status = cal_ort_load(copy, options, &session, err);
    current_survey = NULL;
    cal_ort()->ReleaseSession(session);
    cal_ort()->ReleaseSessionOptions(options);
    return status;
}

/* What the author declared stands, unless it has no rank or contradicts what was inferred. */
static bool is_sound(const Onnx__ValueInfoProto *declared, const Onnx__ValueInfoProto *inferred)
{
    cal_shape said = cal_port_of(declared).shape, found = cal_port_of(inferred).shape;
    if (!declared->type || (found.rank >= 0 && said.rank != found.rank))
        return false;
    for (int i = 0; i < found.rank; i++)
        if (said.dims[i] >= 0 && said.dims[i] != found.dims[i])
            return false;
    return true;
}

static void complete(const survey *work, Onnx__ValueInfoProto **ports, size_t count)
{
    CAL_EACH (port, ports, count) {
        const cal_value *value = cal_index_find(work->index, (*port)->name);
        const Onnx__ValueInfoProto *found = value ? work->found[value->id] : NULL;
        if (found && !is_sound(*port, found))
            (*port)->type = found->type;
    }
}

static cal_status infer_once(cal_model *model, cal_error *err)
{
    CAL_OWNED(cal_index) index = cal_index_create(model);
    CAL_AUTO Onnx__ValueInfoProto **found =
        cal_alloc(index->value_count + 1, sizeof(Onnx__ValueInfoProto *));
    survey work = {model, index, found};
    CAL_TRY(take_survey(&work, err));

    size_t graph_count = 0;
    CAL_AUTO cal_graph **graphs = cal_model_graphs(model, &graph_count);
    CAL_EACH (graph, graphs, graph_count) {
        (*graph)->n_value_info = 0;
        complete(&work, (*graph)->input, (*graph)->n_input);
        complete(&work, (*graph)->output, (*graph)->n_output);
    }
    CAL_EACH (value, index->values, index->value_count)
        if (found[value->id] && !value->is_input && !value->is_output)
            CAL_APPEND(model, value->graph, value_info, found[value->id]);
    return CAL_OK;
}

/* What is known of the shape that a vector spells: its length, and the sizes that are constant. */
static cal_shape spelled_shape(const cal_value *vector)
{
    if (!vector || vector->shape.rank != 1 || vector->shape.dims[0] < 0 ||
        vector->shape.dims[0] > CAL_MAX_RANK)
        return (cal_shape){.rank = -1};
    cal_shape shape = {.rank = (int)vector->shape.dims[0]};
    for (int i = 0; i < shape.rank; i++)
        shape.dims[i] = -1;
    const cal_op *join = vector->producer;
    if (!join || !cal_node_is(join->node, "Concat"))
        return shape;
    int64_t at = 0;
    CAL_EACH (item, join->inputs, join->node->n_input) {
        const cal_value *part = *item;
        if (!part || part->shape.rank != 1 || part->shape.dims[0] < 0 ||
            part->shape.dims[0] > shape.rank - at)
            break;
        const int64_t *sizes = part->constant ? cal_initializer_view(part->constant).data : NULL;
        for (int64_t i = 0; i < part->shape.dims[0]; i++, at++)
            if (sizes && part->dtype == CAL_I64 && sizes[i] > 0)
                shape.dims[at] = sizes[i];
    }
    return shape;
}

/* The runtime gives up on a Reshape to a computed shape, and so on most of an exported transformer.
 * Declares the rank of each, and returns whether there was any. */
static bool declare_reshapes(cal_model *model)
{
    CAL_OWNED(cal_index) index = cal_index_create(model);
    bool declared = false;
    CAL_EACH (op, index->ops, index->op_count) {
        const cal_value *output = op->outputs[0];
        if (!cal_node_is(op->node, "Reshape") || !output || output->shape.rank >= 0)
            continue;
        cal_shape shape = spelled_shape(cal_op_input(op, 1));
        CAL_EACH (info, op->graph->value_info, op->graph->n_value_info)
            if (shape.rank >= 0 && cal_equal((*info)->name, output->name)) {
                *info = cal_value_info_create(model, output->name, output->dtype, &shape);
                declared = true;
            }
    }
    return declared;
}

cal_status cal_model_infer(cal_model *model, cal_error *err)
{
    enum { MAX_ROUNDS = 4 };
    CAL_TRY(cal_ort_start(err));
    CAL_TRY(infer_once(model, err));
    for (int round = 1; round < MAX_ROUNDS && declare_reshapes(model); round++)
        CAL_TRY(infer_once(model, err));
    return CAL_OK;
}
