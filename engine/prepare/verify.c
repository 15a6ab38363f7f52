#include "engine/prepare/verify.h"

#include "engine/base/sort.h"
#include "engine/graph/quantizers.h"
#include "engine/prepare/passes.h"
#include "engine/prepare/upload.h"

#include <math.h>

/* Rounding leaves float32 outputs about 100 dB apart and those with 16 bits or quantizers 30 to 50;
 * a wrong adapter or fold leaves a few. The floors are for outputs that are all but zero. */
typedef struct {
    double noise_ratio, noise_floor;
} tolerance;
static const tolerance SINGLE = {1e-4, 1e-10}, ROUNDED = {1e-2, 1e-5};

static bool has_node(const cal_model *model, bool (*matches)(const cal_node *node))
{
    size_t count = 0;
    CAL_AUTO cal_node **nodes =
        cal_message_collect(model->proto, &onnx__node_proto__descriptor, &count);
    CAL_EACH (node, nodes, count)
        if (matches(*node))
            return true;
    return false;
}

/* Exporters give inference-time Dropout its third input too, so that one does not count. */
static bool draws_numbers(const cal_node *node)
{
    return cal_node_is_random(node) && !cal_node_is(node, "Dropout");
}

static bool ranks_values(const cal_node *node)
{
    return cal_node_is_any(node, CAL_NAMES("TopK", "NonMaxSuppression"));
}

/* Non-finite values become a mark that equals itself. */
static double marked_at(const cal_tensor *tensor, size_t index)
{
    double value = cal_tensor_at(tensor, index);
    return isfinite(value) ? value : INFINITY;
}

static double *sorted_values(const cal_tensor *tensor, cal_error *err)
{
    size_t count = cal_shape_count(&tensor->shape);
    double *values = cal_try_alloc(count + 1, sizeof *values, err);
    for (size_t i = 0; values && i < count; i++)
        values[i] = marked_at(tensor, i);
    if (values)
        cal_sort(values, count);
    return values;
}

static cal_status mismatch(const char *output, const char *how, cal_error *err)
{
    return cal_fail(err, CAL_INVALID, "preparation_mismatch",
                    "after calibd simplified the model, its output '%s' %s on the first batch. "
                    "Export the model at opset 13 or later with constants folded, and report this "
                    "as a bug",
                    output, how);
}

/* Where values are ranked, a last bit can reorder a selection or change its length. */
static cal_status compare(const cal_reference *reference, const cal_tensor *expected,
                          const cal_tensor *actual, cal_error *err)
{
    tolerance allowed = reference->rounds ? ROUNDED : SINGLE;
    bool ranked = reference->ranks_values;
    if (!actual || actual->dtype != expected->dtype)
        return mismatch(expected->name, "has another type", err);
    if (!cal_shape_equal(&expected->shape, &actual->shape))
        return ranked ? CAL_OK : mismatch(expected->name, "has another shape", err);
    CAL_AUTO double *first = ranked ? sorted_values(expected, err) : NULL;
    CAL_AUTO double *second = ranked ? sorted_values(actual, err) : NULL;
    if (ranked && (!first || !second))
        return CAL_NO_MEMORY;
    size_t count = cal_shape_count(&expected->shape), unequal = 0;
    double signal = 0, noise = 0;
    for (size_t i = 0; i < count; i++) {
        double a = ranked ? first[i] : marked_at(expected, i);
        double b = ranked ? second[i] : marked_at(actual, i);
        unequal += a != b;
        if (isfinite(a)) {
            signal += a * a;
            noise += (a - b) * (a - b);
        }
    }
    /* Integers are labels or indices, and a near tie may fall either way. */
    bool close = cal_dtype_is_float(expected->dtype)
                     ? noise <= allowed.noise_ratio * signal + allowed.noise_floor * (double)count
                     : ranked || unequal <= 1 + count / 10;
    return close ? CAL_OK : mismatch(expected->name, "has other values", err);
}

cal_status cal_session_of_upload(const cal_context *context, const cal_model *original,
                                 cal_session **out, cal_error *err)
{
    /* Version 1.24 cannot load a Cast from float16 to float16 unless its optimiser removes it. */
    cal_session_options options = {
        .optimization = cal_uses_half(original, CAL_F16) ? CAL_OPTIMIZE_BASIC : CAL_OPTIMIZE_NONE};
    return cal_session_create(context, original, &options, out, err);
}

cal_status cal_reference_run(const cal_context *context, const json_t *upload,
                             const cal_tensors *inputs, cal_reference *out, cal_error *err)
{
    /* Whether NaN survives a Relu or a Max depends on the kernel. */
    if (!cal_inputs_are_finite(inputs))
        return CAL_OK;
    CAL_SCOPED(cal_upload) original = {0};
    CAL_TRY(cal_upload_open(upload, context->scratch, &context->limits, &original, err));
    if (has_node(original.model, draws_numbers))
        return CAL_OK;
    CAL_OWNED(cal_session) session = NULL;
    CAL_TRY(cal_session_of_upload(context, original.model, &session, err));
    out->rounds = cal_uses_half(original.model, CAL_F16) ||
                  cal_uses_half(original.model, CAL_BF16) ||
                  has_node(original.model, cal_node_quantizes);
    out->ranks_values = has_node(original.model, ranks_values);
    return cal_session_run(session, inputs, NULL, &out->outputs, err);
}

void cal_reference_clear(cal_reference *reference)
{
    cal_tensors_clear(&reference->outputs);
}

cal_status cal_reference_check(const cal_reference *reference, const cal_tensors *prepared_outputs,
                               cal_error *err)
{
    CAL_EACH (output, reference->outputs.items, reference->outputs.count)
        CAL_TRY(compare(reference, output, cal_tensors_find(prepared_outputs, output->name), err));
    return CAL_OK;
}
