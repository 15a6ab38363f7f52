/* Compares a model with a reference on a data set, and on request finds the layers that lose most.
 */
#include "engine/base/json.h"
#include "engine/base/text.h"
#include "engine/check/sensitivity.h"
#include "engine/check/stream.h"
#include "engine/check/twin.h"
#include "engine/half/ports.h"
#include "engine/prepare/prepared.h"
#include "engine/prepare/upload.h"
#include "engine/replay/large.h"
#include "engine/tasks/kinds.h"

#include <math.h>

/* Sensitivity runs the whole model once for each layer and sample. */
enum { SENSITIVITY_SAMPLES = 16, SENSITIVITY_BYTES = 256 << 20 };

typedef struct {
    cal_task *task;
    const json_t *candidate_source, *reference_source;
    cal_upload candidate, reference;
    cal_metric metric;
    cal_sample_source source;
    cal_samples_request data;
} evaluation;

static void evaluation_clear(evaluation *work)
{
    cal_upload_clear(&work->candidate);
    cal_upload_clear(&work->reference);
}

static void read_request(evaluation *work)
{
    const cal_task *task = work->task;
    const json_t *input = task->input, *threshold = json_object_get(input, "threshold");
    const json_t *options = json_object_get(input, "options");
    work->candidate_source = json_object_get(input, "candidate");
    work->reference_source = json_object_get(input, "reference");
    if (!json_is_object(work->reference_source))
        work->reference_source = work->candidate_source;
    work->metric =
        (cal_metric){.name = cal_json_string_at(input, "metric"),
                     .output = cal_json_string_at(input, "output"),
                     .threshold = json_is_number(threshold) ? json_number_value(threshold) : NAN};
    work->source =
        (cal_sample_source){.path = cal_json_string_at(input, "dataset"),
                            .options = json_is_object(options) ? options : NULL,
                            .columns = json_object_get(input, "columns"),
                            .inherited = json_is_true(json_object_get(input, "inherited"))};
    work->data = (cal_samples_request){.sources = &work->source,
                                       .source_count = 1,
                                       .labels = cal_json_string_at(input, "labels"),
                                       .max_bytes = SENSITIVITY_BYTES};
}

static cal_status check_same_inputs(const evaluation *work, cal_error *err)
{
    size_t count = 0, reference_count = 0;
    CAL_AUTO cal_port *inputs = cal_model_inputs(work->candidate.model, &count);
    CAL_AUTO cal_port *reference = cal_model_inputs(work->reference.model, &reference_count);
    CAL_EACH (input, inputs, count) {
        bool shared = false;
        CAL_EACH (other, reference, reference_count)
            shared |= cal_equal(input->name, other->name) && input->dtype == other->dtype;
        if (!shared)
            return cal_fail(err, CAL_INVALID, "models_differ",
                            "the model takes '%s' as %s, and the reference has no such input; "
                            "compare models with the same inputs, and for a job quantize with "
                            "float inputs",
                            input->name, cal_dtype_name(input->dtype));
    }
    if (count != reference_count)
        return cal_fail(err, CAL_INVALID, "models_differ",
                        "the model has %zu inputs and the reference %zu; compare models with the "
                        "same inputs",
                        count, reference_count);
    return CAL_OK;
}

/* A model for an accelerator may hold what the processor's fused kernels refuse. */
static cal_status score_as_it_runs(cal_stream_request *request, cal_verdict *out, json_t *warnings,
                                   cal_error *err)
{
    cal_status status = cal_score_stream(request, out, err);
    if (status != CAL_INVALID ||
        !cal_is_one_of(err->code, CAL_NAMES("unsupported_model", "inference_failed")))
        return status;
    cal_error refusal = *err;
    request->optimization = CAL_OPTIMIZE_BASIC;
    CAL_TRY(cal_score_stream(request, out, err));
    cal_warn(warnings, "not_fused",
             "the model was run with float arithmetic on its rounded values, because with the "
             "processor's integer kernels %s",
             refusal.detail);
    return CAL_OK;
}

static cal_status score(evaluation *work, json_t **out, cal_error *err)
{
    const cal_context *context = &work->task->context;
    CAL_OWNED(cal_feed) feed = NULL;
    CAL_TRY(cal_samples_open_feed(context, work->reference.model, &work->source, work->data.labels,
                                  &feed, err));
    CAL_TRY(cal_large_adapt_to_feed(&work->task->context, feed, err));
    cal_stream_request request = {.context = context,
                                  .reference = work->reference.model,
                                  .candidate = work->candidate.model,
                                  .feed = feed,
                                  .metric = &work->metric,
                                  .example =
                                      json_is_true(json_object_get(work->task->input, "example"))};
    CAL_SCOPED(cal_verdict) verdict = {0};
    json_auto_t *warnings = json_array();
    CAL_TRY(score_as_it_runs(&request, &verdict, warnings, err));
    json_array_extend(warnings, cal_feed_notes(feed));
    cal_verdict_warn_of_data(&verdict, warnings);
    json_t *result = *out = json_incref(verdict.details);
    json_object_set_new(result, "size_bytes", json_integer((json_int_t)work->candidate.size_bytes));
    json_object_set_new(result, "reference_size_bytes",
                        json_integer((json_int_t)work->reference.size_bytes));
    json_object_set_new(result, "provider", json_string(context->provider->name));
    json_object_set(result, "warnings", warnings);

    CAL_SCOPED(cal_batch) batch = {0};
    CAL_TRY(cal_feed_read(feed, 0, &batch, err));
    json_object_set_new(result, "latency",
                        cal_latency_compare(context, request.reference, request.candidate,
                                            request.optimization, &batch, NULL, warnings));
    return CAL_OK;
}

static cal_status add_sensitivity(evaluation *work, json_t *result, cal_error *err)
{
    const cal_context *context = &work->task->context;
    CAL_OWNED(cal_prepared) prepared = NULL;
    CAL_TRY(
        cal_prepared_load(cal_json_string_at(work->reference_source, "prepared"), &prepared, err));
    CAL_OWNED(cal_model) twin = NULL;
    CAL_TRY(cal_twin_create(prepared->model, work->candidate.model,
                            cal_json_string_at(work->candidate_source, "rescaling"), &twin, err));
    CAL_SCOPED(cal_samples) samples = {0};
    work->data.max_samples = SENSITIVITY_SAMPLES;
    CAL_TRY(cal_samples_load(context, twin, &work->data, &samples, err));
    cal_metric metric = work->metric;
    metric.name = cal_json_string_at(result, "metric");

    cal_sensitivity_request request = {context,  twin,    work->candidate.model,
                                       &samples, &metric, cal_json_string_at(result, "output")};
    json_t *layers = NULL;
    CAL_TRY(cal_sensitivity_measure(&request, &layers, err));
    json_object_set_new(result, "sensitivity", layers);
    json_object_set_new(result, "sensitivity_samples",
                        json_integer((json_int_t)cal_samples_total(&samples)));
    if (!json_array_size(layers))
        cal_warn(json_object_get(result, "warnings"), "no_quantized_layers",
                 "sensitivity is empty: no layer of the model reads a quantized tensor and has the "
                 "name of one in the reference");
    return CAL_OK;
}

cal_status cal_task_evaluate(cal_task *task, cal_error *err)
{
    CAL_SCOPED(evaluation) work = {.task = task};
    read_request(&work);
    const cal_provider *provider = task->context.provider;
    task->context.target_provider = provider->is_plugin ? provider : &cal_provider_rounding_cpu;
    bool sensitivity = json_is_true(json_object_get(task->input, "sensitivity"));
    if (sensitivity && !cal_json_string_at(work.reference_source, "prepared"))
        return cal_fail(err, CAL_INVALID, "reference_required",
                        "sensitivity needs the float model that was quantized as `reference`");
    const cal_limits *limits = &task->context.limits;
    CAL_TRY(cal_upload_open(work.candidate_source, task->context.scratch, limits, &work.candidate,
                            err));
    CAL_TRY(cal_upload_open(work.reference_source, task->context.scratch, limits, &work.reference,
                            err));
    cal_half_widen_ports(work.candidate.model, work.reference.model);
    CAL_TRY(check_same_inputs(&work, err));
    json_auto_t *result = NULL;
    CAL_TRY(score(&work, &result, err));
    if (sensitivity)
        CAL_TRY(add_sensitivity(&work, result, err));
    json_object_set(task->result, "evaluation", result);
    return CAL_OK;
}
