/* What the files of this folder share of ONNX Runtime. */
#pragma once

#include "engine/runtime/session.h"

#include <onnxruntime_c_api.h>

/* The oldest runtime that is tested, so that a newer header does not shut it out. */
#if ORT_API_VERSION > 24
#define CAL_ORT_API_VERSION 24
#else
#define CAL_ORT_API_VERSION ORT_API_VERSION
#endif

/* NULL until cal_runtime_load() has succeeded. */
const OrtApi *cal_ort(void);

OrtEnv *cal_ort_environment(void); /* NULL until cal_ort_start() has succeeded */

/* Releases a status, turning a failure into "<what>: <the runtime's reason>". */
cal_status cal_ort_check(OrtStatus *status, const char *code, const char *what, cal_error *err);

/* Returns a failed status from a function that itself returns one. */
#define ORT_TRY(expression)                                                                        \
    do {                                                                                           \
        OrtStatus *ort_status = (expression);                                                      \
        if (ort_status)                                                                            \
            return ort_status;                                                                     \
    } while (0)

/* The type and shape, with no name or data. */
OrtStatus *cal_ort_describe(const OrtTensorTypeAndShapeInfo *info, cal_tensor *out);

/* A view of a value that is a tensor, with no name. */
OrtStatus *cal_ort_view(const OrtValue *value, cal_tensor *out);

/* A value that borrows the tensor's data. */
OrtStatus *cal_ort_wrap(const cal_tensor *tensor, OrtValue **out);

/* Creates a session that borrows the model's large weights instead of parsing them. */
cal_status cal_ort_load(const cal_model *model, OrtSessionOptions *options, OrtSession **out,
                        cal_error *err);

/* Options with calibd's operators registered, one thread and no logging. */
OrtStatus *cal_ort_options(GraphOptimizationLevel level, OrtSessionOptions **out);

/* Fails unless the runtime is usable. Every other function here needs this first. */
cal_status cal_ort_start(cal_error *err);

extern const OrtCustomOp cal_tap_operator, cal_probe_operator, cal_draw_operator;

/* For start-up alone: they are not thread-safe. */
const OrtCustomOp *cal_add_clamp_operator(void);
const OrtCustomOp *cal_fence_operator(void);

/* Views of an operator's input, and of its first output once that holds the first input. */
OrtStatus *cal_operator_input(const OrtKernelContext *context, size_t index, cal_tensor *out);
OrtStatus *cal_operator_pass_on(OrtKernelContext *context, cal_tensor *out);

/* Where taps deliver on this thread; NULL for nowhere. */
void cal_tap_set_sink(const cal_tap_sink *sink);
const cal_tap_sink *cal_tap_get_sink(void);

/* The parts of a custom operator that ours have in common: on the CPU, with no optional operands.
 */
const char *cal_operator_provider(const OrtCustomOp *op);
OrtMemType cal_operator_memory(const OrtCustomOp *op, size_t index);
OrtCustomOpInputOutputCharacteristic cal_operator_required(const OrtCustomOp *op, size_t index);
#define CAL_OPERATOR_DEFAULTS                                                                      \
    .version = CAL_ORT_API_VERSION, .GetExecutionProviderType = cal_operator_provider,             \
    .GetInputMemoryType = cal_operator_memory, .GetInputCharacteristic = cal_operator_required,    \
    .GetOutputCharacteristic = cal_operator_required
