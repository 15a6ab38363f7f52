#include "engine/runtime/ort.h"

#include "engine/base/map.h"
#include "engine/graph/edit.h"
#include "engine/graph/store.h"
#include "engine/runtime/mends.h"
#include "engine/runtime/unknown.h"

#include <pthread.h>
#include <string.h>

/* Set once, and kept until the process ends. */
static struct {
    OrtEnv *env;
    OrtMemoryInfo *memory;
    OrtCustomOpDomain *domain;
    cal_error failure;
} runtime;

/* The first session enters our domain in a table of the process, with no lock around its look and
 * its insertion, so two first sessions at once can fail. A session does that before it reads its
 * model, so one that is given no model settles it. */
static OrtStatus *register_domain(const OrtApi *ort)
{
    OrtSessionOptions *options = NULL;
    OrtSession *session = NULL;
    OrtStatus *status = cal_ort_options(ORT_DISABLE_ALL, &options);
    if (!status)
        ort->ReleaseStatus(ort->CreateSessionFromArray(runtime.env, "", 1, options, &session));
    ort->ReleaseSessionOptions(options);
    return status;
}

static OrtStatus *create_environment(const OrtApi *ort)
{
    ORT_TRY(ort->CreateEnv(ORT_LOGGING_LEVEL_FATAL, "calibd", &runtime.env));
    ORT_TRY(ort->DisableTelemetryEvents(runtime.env));
    ORT_TRY(ort->CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &runtime.memory));
    ORT_TRY(ort->CreateCustomOpDomain(CAL_DOMAIN, &runtime.domain));
    ORT_TRY(ort->CustomOpDomain_Add(runtime.domain, &cal_tap_operator));
    ORT_TRY(ort->CustomOpDomain_Add(runtime.domain, cal_fence_operator()));
    ORT_TRY(ort->CustomOpDomain_Add(runtime.domain, cal_add_clamp_operator()));
    ORT_TRY(ort->CustomOpDomain_Add(runtime.domain, &cal_probe_operator));
    ORT_TRY(ort->CustomOpDomain_Add(runtime.domain, &cal_draw_operator));
    return register_domain(ort);
}

static void start_once(void)
{
    if (cal_runtime_load(&runtime.failure) == CAL_OK &&
        cal_ort_check(create_environment(cal_ort()), "runtime_unavailable",
                      "ONNX Runtime cannot start", &runtime.failure) != CAL_OK)
        runtime.failure.status = CAL_INTERNAL;
}

cal_status cal_ort_start(cal_error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_once);
    if (runtime.failure.status != CAL_OK)
        *err = runtime.failure;
    return runtime.failure.status;
}

OrtEnv *cal_ort_environment(void)
{
    return runtime.env;
}

/* The runtime's messages quote its own source files and C++ signatures, which help nobody. */
static char *plain_reason(const char *message)
{
    char *reason = cal_strdup(message);
    for (char *at = reason; (at = strchr(at, '\n'));)
        *at = ' ';
    for (char *at = reason; (at = strstr(at, "onnxruntime/core/"));) {
        char *start = at, *end = strchr(at, '(');
        while (start > reason && start[-1] != ' ')
            start--;
        for (int depth = 0; end && *end && (depth += (*end == '(') - (*end == ')'));)
            end++;
        if (!end || !*end)
            break;
        end += strncmp(end, ") const ", 8) ? 1 + (end[1] == ' ') : 8;
        at = memmove(start, end, strlen(end) + 1);
    }
    size_t length = strlen(reason);
    while (length && strchr(" .", reason[length - 1]))
        reason[--length] = 0;
    return reason;
}

cal_status cal_ort_check(OrtStatus *status, const char *code, const char *what, cal_error *err)
{
    if (!status)
        return CAL_OK;
    CAL_AUTO char *reason = plain_reason(cal_ort()->GetErrorMessage(status));
    cal_ort()->ReleaseStatus(status);
    if (strstr(reason, "bad_alloc") || strstr(reason, "Failed to allocate memory"))
        return cal_fail(err, CAL_NO_MEMORY, "out_of_memory",
                        "%s: it ran out of memory (%.900s). Use smaller batches, or give workers "
                        "more memory",
                        what, reason);
    return cal_fail(err, CAL_INVALID, code, "%s: %.1200s", what, reason);
}

OrtStatus *cal_ort_describe(const OrtTensorTypeAndShapeInfo *info, cal_tensor *out)
{
    const OrtApi *ort = cal_ort();
    ONNXTensorElementDataType type = ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
    size_t rank = 0;
    ORT_TRY(ort->GetTensorElementType(info, &type));
    ORT_TRY(ort->GetDimensionsCount(info, &rank));
    if (rank > CAL_MAX_RANK)
        return ort->CreateStatus(ORT_NOT_IMPLEMENTED, "calibd takes tensors of at most 12 axes");
    *out = (cal_tensor){.dtype = (cal_dtype)type, .shape.rank = (int)rank};
    return ort->GetDimensions(info, out->shape.dims, rank);
}

OrtStatus *cal_ort_view(const OrtValue *value, cal_tensor *out)
{
    const OrtApi *ort = cal_ort();
    OrtTensorTypeAndShapeInfo *info = NULL;
    ORT_TRY(ort->GetTensorTypeAndShape(value, &info));
    OrtStatus *status = cal_ort_describe(info, out);
    ort->ReleaseTensorTypeAndShapeInfo(info);
    return status ? status : ort->GetTensorMutableData((OrtValue *)value, &out->data);
}

static size_t stored_bytes(const cal_tensor *tensor)
{
    return (cal_shape_count(&tensor->shape) * cal_dtype_bits((int)tensor->dtype) + 7) / 8;
}

OrtStatus *cal_ort_wrap(const cal_tensor *tensor, OrtValue **out)
{
    return cal_ort()->CreateTensorWithDataAsOrtValue(
        runtime.memory, tensor->data, stored_bytes(tensor), tensor->shape.dims,
        (size_t)tensor->shape.rank, (ONNXTensorElementDataType)tensor->dtype, out);
}

/* Shape inference runs before weights are lent, and may read small or int64 ones. */
static bool is_worth_lending(const cal_initializer *weight)
{
    size_t least_bytes = weight->data_type == CAL_I64 ? 1 << 20 : 4096;
    return weight->raw_data.len >= least_bytes && cal_dtype_bits(weight->data_type) >= 4;
}

/* The runtime maps a weight that lies in a file, and copies one that lies in memory. */
static OrtStatus *lend_weight(cal_model *skeleton, cal_initializer *weight,
                              OrtSessionOptions *options)
{
    const cal_weight_file *file = cal_model_file_of(skeleton, weight->raw_data.data);
    if (file) {
        size_t offset = (size_t)(weight->raw_data.data - file->mapping.bytes);
        cal_initializer_refer(skeleton, weight, file->path + 1, offset);
        return NULL;
    }
    cal_tensor view = cal_initializer_view(weight);
    OrtValue *value = NULL;
    ORT_TRY(cal_ort_wrap(&view, &value));
    OrtStatus *status =
        cal_ort()->AddExternalInitializers(options, &view.name, &(const OrtValue *){value}, 1);
    cal_ort()->ReleaseValue(value);
    cal_initializer_refer(skeleton, weight, "lent", 0);
    return status;
}

static OrtStatus *lend_weights(cal_model *skeleton, OrtSessionOptions *options)
{
    /* The runtime drops unused weights as it parses, and then refuses to be lent them. */
    cal_model_tidy(skeleton);
    cal_graph *graph = skeleton->proto->graph;
    CAL_EACH (weight, graph->initializer, graph->n_initializer)
        if (is_worth_lending(*weight))
            ORT_TRY(lend_weight(skeleton, *weight, options));
    /* Loading replaced the upload's own locations, so the runtime sees only those written here. */
    return cal_ort()->AddSessionConfigEntry(
        options, "session.model_external_initializers_file_folder_path", "/");
}

/* The runtime has no call that tells how new a model may be, but its refusals end with that. */
static void explain_if_too_new(const cal_model *model, cal_error *err)
{
    const char *ir = strstr(err->detail, "max supported IR version: ");
    const char *opset = strstr(err->detail, "domain ai.onnx is till opset ");
    if (!ir && !opset)
        return;
    const char *measure = ir ? "IR version" : "opset";
    long ceiling = strtol(strrchr(err->detail, ' '), NULL, 10);
    cal_error_set(err, CAL_INVALID, "unsupported_model",
                  "the model has IR version %lld and opset %d, but ONNX Runtime %s, which calibd "
                  "has loaded, reads up to %s %ld. Start calibd with --runtime naming a newer "
                  "library, or export the model with %s %ld or lower",
                  (long long)model->proto->ir_version, cal_model_opset(model),
                  cal_runtime_version(), measure, ceiling, measure, ceiling);
}

cal_status cal_ort_load(const cal_model *model, OrtSessionOptions *options, OrtSession **out,
                        cal_error *err)
{
    static const char code[] = "unsupported_model", what[] = "ONNX Runtime cannot load the model";
    CAL_OWNED(cal_model) skeleton = cal_model_clone(model);
    CAL_TRY(cal_cut_unknown_operators(skeleton, err));
    cal_mend_for_runtime(skeleton);
    CAL_TRY(cal_ort_check(lend_weights(skeleton, options), code, what, err));
    size_t size_bytes = cal_model_size_bytes(skeleton);
    if (size_bytes > CAL_PROTOBUF_MAX_BYTES)
        return cal_fail(err, CAL_TOO_LARGE, "model_too_large",
                        "the model has over 2 GiB of weights inside nested graphs or nodes; make "
                        "them initializers of the main graph");
    CAL_AUTO uint8_t *bytes = cal_try_alloc(size_bytes, 1, err);
    if (!bytes)
        return CAL_NO_MEMORY;
    onnx__model_proto__pack(skeleton->proto, bytes);
    cal_model_page_out(model); /* the runtime maps the weights for itself */
    cal_status status = cal_ort_check(
        cal_ort()->CreateSessionFromArray(runtime.env, bytes, size_bytes, options, out), code, what,
        err);
    if (status == CAL_INVALID)
        explain_if_too_new(model, err);
    return status;
}

OrtStatus *cal_ort_options(GraphOptimizationLevel level, OrtSessionOptions **out)
{
    const OrtApi *ort = cal_ort();
    ORT_TRY(ort->CreateSessionOptions(out));
    ORT_TRY(ort->SetSessionGraphOptimizationLevel(*out, level));
    ORT_TRY(ort->SetSessionLogSeverityLevel(*out, ORT_LOGGING_LEVEL_FATAL));
    ORT_TRY(ort->SetIntraOpNumThreads(*out, 1));
    const char *custom = cal_library_path(CAL_CUSTOM_OPERATORS_VARIABLE);
    if (custom)
        ORT_TRY(ort->RegisterCustomOpsLibrary_V2(*out, custom));
    return ort->AddCustomOpDomain(*out, runtime.domain);
}

const char *cal_operator_provider(const OrtCustomOp *op)
{
    (void)op;
    return "CPUExecutionProvider";
}

OrtMemType cal_operator_memory(const OrtCustomOp *op, size_t index)
{
    (void)op;
    (void)index;
    return OrtMemTypeDefault;
}

OrtCustomOpInputOutputCharacteristic cal_operator_required(const OrtCustomOp *op, size_t index)
{
    (void)op;
    (void)index;
    return INPUT_OUTPUT_REQUIRED;
}
