/* POST /v1/evaluations and its job. */
#include "api/handlers/handlers.h"
#include "api/handlers/jobs.h"
#include "api/records/uploads.h"
#include "engine/base/text.h"
#include "engine/data/feed/feed.h"
#include "engine/recipe/metric.h"

#include <float.h>

#define SETTINGS "metric", "sensitivity", "example", "labels", "output", "threshold"

static cal_status check_fields(const json_t *body, cal_error *err)
{
    cal_fields fields = cal_fields_open(
        body, "", CAL_NAMES("model", "job", "reference", "dataset", "fit", SETTINGS), err);
    const char *const *texts =
        CAL_NAMES("model", "job", "reference", "dataset", "labels", "output");
    const char *text;
    int choice;
    bool flag;
    double number;
    for (; *texts; texts++)
        cal_field_string(&fields, *texts, &text);
    cal_field_choice(&fields, "metric", cal_metric_names, &choice);
    cal_field_bool(&fields, "sensitivity", &flag);
    cal_field_bool(&fields, "example", &flag);
    cal_field_number(&fields, "threshold", -DBL_MAX, DBL_MAX, &number);
    cal_field_require(&fields, "dataset");
    if (!cal_field(&fields, "model") == !cal_field(&fields, "job"))
        cal_field_fail(&fields, "model", "or job must name the candidate, but not both");
    CAL_TRY(err->status);
    return cal_fit_options_check(cal_field(&fields, "fit"), err);
}

/* Evaluation data is read with the options of the calibration's newest fit of the same format.
 * Without such a fit, it is only prepared as the newest fit's data was. Returns the step's fields.
 */
static json_t *inherit_options(cal_api *api, const json_t *job, const json_t *dataset)
{
    const char *calibration = cal_json_string_at(job, "calibration");
    const json_t *fits = cal_records_with_dataset(api->store, calibration);
    const json_t *newest = NULL;
    for (size_t i = json_array_size(fits); i-- > 0;) {
        const json_t *fit =
            cal_record_find(api->store, "fit", json_string_value(json_array_get(fits, i)));
        newest = newest ? newest : fit;
        const json_t *fitted =
            cal_record_find(api->store, "dataset", cal_json_string_at(fit, "dataset"));
        if (!cal_equal(cal_json_string_at(fitted, "format"), cal_json_string_at(dataset, "format")))
            continue;
        json_t *options = json_object_get(fit, "options");
        json_object_del(options, "num_samples");
        json_object_del(options, "max_drift");
        if (!cal_equal(cal_id_of(fitted), cal_id_of(dataset)))
            json_object_del(options, "files");
        return json_pack("{s:O?}", "fit", options);
    }
    return json_pack("{s:O?, s:b}", "fit", json_object_get(newest, "options"), "inherited", true);
}

static cal_status find_candidate(cal_api *api, const json_t *body, json_t **out, cal_error *err)
{
    const char *job = cal_json_string_at(body, "job");
    if (!job)
        return cal_resource_find(api, "model", cal_json_string_at(body, "model"), out, err);
    CAL_TRY(cal_resource_find(api, "job", job, out, err));
    return cal_job_require_output(api, *out, "model", err);
}

cal_status cal_handle_evaluate(cal_api *api, cal_call *call, cal_error *err)
{
    json_t *body = call->body;
    json_t *candidate, *reference, *dataset;
    CAL_TRY(check_fields(body, err));
    CAL_TRY(find_candidate(api, body, &candidate, err));
    CAL_TRY(cal_resource_find(api, "dataset", cal_json_string_at(body, "dataset"), &dataset, err));
    const char *reference_id = cal_json_string_at(body, "reference");
    if (!reference_id)
        reference_id =
            cal_json_string_at(cal_json_string_at(body, "job") ? candidate : body, "model");
    CAL_TRY(cal_resource_find(api, "model", reference_id, &reference, err));

    cal_job job;
    CAL_TRY(cal_job_for_call(api, call, "evaluation", &job, err));
    json_t *step = json_pack("{s:s, s:s}", "do", "evaluate", "reference", reference_id);
    if (!json_is_object(json_object_get(body, "fit")))
        json_object_update_new(step, inherit_options(api, candidate, dataset));
    json_object_update_missing(step, body);
    cal_job_add_step(&job, step);
    cal_job_submit(&job);
    cal_record_hold(api->store, job.id, cal_id_of(candidate));
    cal_record_hold(api->store, job.id, reference_id);
    cal_record_hold(api->store, job.id, cal_id_of(dataset));
    cal_job_reply(&job, call);
    return CAL_OK;
}

static json_t *job_model_for_task(cal_store *store, const char *job)
{
    cal_file model = cal_file_find(store, job, "model");
    return cal_store_own(store, json_pack("{s:s?, s:n, s:s, s:n, s:s?, s:s?}", "path", model.path,
                                          "file_name", "sha256", model.digest.hex, "config", "data",
                                          cal_file_find(store, job, "data").path, "rescaling",
                                          cal_file_find(store, job, "rescaling").path));
}

cal_status cal_begin_evaluate_step(cal_job *job, cal_error *err)
{
    cal_api *api = job->api;
    const json_t *step = job->step;
    json_t *candidate, *model;
    CAL_TRY(find_candidate(api, step, &candidate, err));
    CAL_TRY(cal_resource_find(api, "model", cal_json_string_at(step, "reference"), &model, err));
    json_t *reference = cal_model_for_task(api, model, true);
    json_object_set_new(
        reference, "prepared",
        cal_json_text(cal_file_find(api->store, cal_id_of(model), "prepared").path));
    job->task = cal_store_own(
        api->store, json_pack("{s:s, s:O, s:O, s:s?, s:O}", "kind", "evaluate", "candidate",
                              cal_json_string_at(step, "job")
                                  ? job_model_for_task(api->store, cal_id_of(candidate))
                                  : cal_model_for_task(api, candidate, true),
                              "reference", reference, "dataset",
                              cal_dataset_path(api, cal_json_string_at(step, "dataset")), "options",
                              json_object_get(step, "fit")));
    const json_t *calibration =
        cal_record_find(api->store, "calibration", cal_json_string_at(candidate, "calibration"));
    json_object_set(job->task, "columns", json_object_get(calibration, "columns"));
    static const char *const settings[] = {SETTINGS, "inherited"};
    CAL_EACH (name, settings, CAL_COUNT(settings))
        if (json_object_get(step, *name))
            json_object_set(job->task, *name, json_object_get(step, *name));
    return CAL_OK;
}

cal_status cal_finish_evaluate_step(cal_job *job, const cal_outcome *outcome, cal_error *err)
{
    if (json_object_set(job->document, "result", json_object_get(outcome->result, "evaluation")))
        return cal_fail(err, CAL_INTERNAL, "internal_error", "the worker gave no evaluation");
    return CAL_OK;
}
