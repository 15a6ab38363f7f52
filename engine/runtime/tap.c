/* A tap reads a tensor and passes it on under another name, sharing its memory. Its readers are
 * moved to that name, so the runtime must run the tap before them rather than at the end. */
#include "engine/runtime/tap.h"

#include "engine/graph/edit.h"
#include "engine/graph/index.h"
#include "engine/runtime/ort.h"

#include <string.h>

/* A run executes its nodes on the calling thread, and kernels have no other link to their run. */
static _Thread_local const cal_tap_sink *current_sink;

void cal_tap_set_sink(const cal_tap_sink *sink)
{
    current_sink = sink;
}

const cal_tap_sink *cal_tap_get_sink(void)
{
    return current_sink;
}

static OrtStatus *create_kernel(const OrtCustomOp *op, const OrtApi *ort, const OrtKernelInfo *info,
                                void **kernel)
{
    (void)op;
    int64_t tap = 0;
    ORT_TRY(ort->KernelInfoGetAttribute_int64(info, "tap", &tap));
    size_t *number = cal_alloc(1, sizeof *number);
    *number = (size_t)tap;
    *kernel = number;
    return NULL;
}

OrtStatus *cal_operator_input(const OrtKernelContext *context, size_t index, cal_tensor *out)
{
    const OrtValue *input = NULL;
    ORT_TRY(cal_ort()->KernelContext_GetInput(context, index, &input));
    return cal_ort_view(input, out);
}

OrtStatus *cal_operator_pass_on(OrtKernelContext *context, cal_tensor *out)
{
    const OrtApi *ort = cal_ort();
    ORT_TRY(cal_operator_input(context, 0, out));
    const void *given = out->data;
    OrtValue *output = NULL;
    ORT_TRY(ort->KernelContext_GetOutput(context, 0, out->shape.dims, (size_t)out->shape.rank,
                                         &output));
    ORT_TRY(ort->GetTensorMutableData(output, &out->data));
    if (out->data != given && cal_tensor_bytes(out))
        memcpy(out->data, given, cal_tensor_bytes(out));
    return NULL;
}

static OrtStatus *compute(void *kernel, OrtKernelContext *context)
{
    cal_tensor tensor = {0};
    ORT_TRY(cal_operator_pass_on(context, &tensor));
    if (current_sink)
        current_sink->receive(current_sink->user, *(size_t *)kernel, &tensor, NULL);
    return NULL;
}

static const char *get_name(const OrtCustomOp *op)
{
    (void)op;
    return "Tap";
}

static size_t just_one(const OrtCustomOp *op)
{
    (void)op;
    return 1;
}

static ONNXTensorElementDataType float_type(const OrtCustomOp *op, size_t index)
{
    (void)op;
    (void)index;
    return ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT;
}

static size_t alias_output_to_input(int **inputs, int **outputs)
{
    static int first[] = {0};
    *inputs = *outputs = first;
    return 1;
}

static void keep_alias_map(int *inputs, int *outputs) // NOLINT(readability-non-const-parameter)
{
    (void)inputs;
    (void)outputs;
}

const OrtCustomOp cal_tap_operator = {
    CAL_OPERATOR_DEFAULTS,
    .GetName = get_name,
    .GetInputTypeCount = just_one,
    .GetInputType = float_type,
    .GetOutputTypeCount = just_one,
    .GetOutputType = float_type,
    .CreateKernelV2 = create_kernel,
    .KernelComputeV2 = compute,
    .KernelDestroy = free,
    .GetAliasMap = alias_output_to_input,
    .ReleaseAliasMap = keep_alias_map,
};

/* The runtime infers no shape through a custom operator, and its fusions want them. */
static void declare_like(cal_model *model, const cal_value *value, const char *name,
                         const cal_map *declared)
{
    Onnx__ValueInfoProto *info = cal_value_info_create(model, name, CAL_F32, &value->shape);
    const Onnx__ValueInfoProto *original = cal_map_get(declared, value->name);
    if (original && original->type)
        info->type = cal_message_clone(model->arena, original->type);
    CAL_APPEND(model, value->graph, value_info, info);
}

cal_status cal_taps_insert(cal_model *model, const char *const *names, size_t count, cal_error *err)
{
    CAL_OWNED(cal_index) index = cal_index_create(model);
    size_t info_count = 0;
    CAL_AUTO Onnx__ValueInfoProto **infos =
        cal_message_collect(model->proto->graph, &onnx__value_info_proto__descriptor, &info_count);
    CAL_SCOPED(cal_map) declared = {0};
    CAL_EACH (info, infos, info_count)
        cal_map_put(&declared, (*info)->name, *info);

    for (size_t tap = 0; tap < count; tap++) {
        const cal_value *value = cal_index_find(index, names[tap]);
        if (!value || (value->dtype != CAL_F32 && value->dtype != CAL_UNDEFINED))
            return cal_fail(err, CAL_INVALID, "unknown_tensor",
                            "the model has no float32 tensor '%s' to observe", names[tap]);
        const char *passed = cal_model_fresh_name(model, "%s/tapped", value->name);
        CAL_EACH (use, value->uses, value->use_count)
            cal_node_set_input(model, use->op->node, use->slot, passed);
        cal_node *node =
            cal_graph_add_node(model, value->graph, "Tap", CAL_NAMES(value->name), passed);
        node->domain = CAL_DOMAIN;
        cal_attr_set_int(model, node, "tap", (int64_t)tap);
        declare_like(model, value, passed, &declared);
    }
    cal_model_import(model, CAL_DOMAIN, 1);
    cal_model_tidy(model);
    return CAL_OK;
}
