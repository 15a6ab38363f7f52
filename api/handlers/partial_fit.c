/* The partial_fit job. If an observe, a merge or a deletion changes the calibration while the model
 * runs, the total that the worker wrote is dropped and the fit is appended to the current one. */
#include "api/handlers/handlers.h"
#include "api/handlers/jobs.h"
#include "api/records/calibration_tasks.h"
#include "api/records/uploads.h"
#include "engine/data/feed/feed.h"
#include "storage/queue.h"

#include <inttypes.h>

void cal_partial_fit_add(cal_job *job, const json_t *calibration, const char *dataset,
                         json_t *options)
{
    /* A PATCH that comes after the job must not change what it does, even while it is queued. */
    cal_job_add_step(job,
                     json_pack("{s:s, s:s, s:O, s:O}", "do", "fit", "dataset", dataset, "options",
                               options, "enabled", json_object_get(calibration, "enabled")));
    json_t *request = json_copy(options);
    json_object_set_new(request, "dataset", json_string(dataset));
    json_object_set_new(job->document, "request", request);
}

void cal_partial_fit_submit(cal_job *job, json_t *calibration)
{
    cal_job_submit(job);
    cal_job_join(job, calibration, true);
    const json_t *steps = json_object_get(job->plan, "steps");
    for (size_t i = 0; i < json_array_size(steps); i++)
        cal_record_hold(job->api->store, job->id,
                        cal_json_string_at(json_array_get(steps, i), "dataset"));
}

cal_status cal_handle_partial_fit(cal_api *api, cal_call *call, cal_error *err)
{
    json_t *calibration, *dataset;
    CAL_TRY(cal_resource_find(api, "calibration", call->id, &calibration, err));
    const char *dataset_id = NULL;
    cal_fields fields = cal_fields_open(call->body, "", NULL, err);
    CAL_TRY(err->status);
    CAL_TRY(cal_fit_options_check(fields.object, err));
    if (!cal_field_require(&fields, "dataset") ||
        !cal_field_string(&fields, "dataset", &dataset_id))
        return err->status;
    CAL_TRY(cal_resource_find(api, "dataset", dataset_id, &dataset, err));
    CAL_TRY(cal_calibration_require_model(calibration, err));

    cal_job job;
    CAL_TRY(cal_job_for_call(api, call, "partial_fit", &job, err));
    json_auto_t *options = json_copy(fields.object);
    json_object_del(options, "dataset");
    cal_partial_fit_add(&job, calibration, dataset_id, options);
    cal_partial_fit_submit(&job, calibration);
    cal_job_reply(&job, call);
    return CAL_OK;
}

static void set_result(cal_job *job, const json_t *calibration, json_t *fit, bool counted)
{
    json_t *result =
        json_pack("{s:s?, s:b, s:O, s:O}", "fit", counted ? cal_id_of(fit) : NULL, "counted",
                  counted, "revision", json_object_get(calibration, "revision"), "total_samples",
                  json_object_get(calibration, "samples"));
    json_object_update_missing(result, fit);
    static const char *const omitted[] = {"id", "kind", "job", "created_at", "updated_at"};
    CAL_EACH (key, omitted, CAL_COUNT(omitted))
        json_object_del(result, *key);
    json_object_set_new(job->document, "result", result);
}

/* A checkpoint is good only for the step that wrote it, and with the same limit on batches. */
static json_t *checkpoint_path(const cal_job *job, const json_t *task)
{
    CAL_AUTO char *folder = cal_queue_checkpoint_folder(job->api->store, job->id);
    return json_sprintf("%s/%zu-%" PRId64, folder,
                        json_array_size(json_object_get(job->plan, "steps")),
                        cal_integer_at(task, "max_batches"));
}

cal_status cal_begin_fit_step(cal_job *job, cal_error *err)
{
    cal_api *api = job->api;
    json_t *calibration, *model;
    CAL_TRY(cal_job_calibration(job, &calibration, err));
    CAL_TRY(cal_resource_find(api, "model", cal_json_string_at(calibration, "model"), &model, err));
    json_object_set(calibration, "enabled", json_object_get(job->step, "enabled"));
    json_t *warnings = cal_calibration_closed(api, calibration, true);
    if (warnings) {
        json_auto_t *reported = json_pack("{s:O}", "warnings", warnings);
        set_result(job, calibration, cal_fit_new(api, calibration, "partial_fit", reported), false);
        return CAL_OK;
    }
    job->task = cal_calibration_adding_task(api, calibration, "fit");
    json_object_set(job->task, "columns", json_object_get(calibration, "columns"));
    bool verify = !json_is_true(json_object_get(calibration, "verified"));
    json_object_update_new(
        job->task,
        json_pack("{s:O, s:b, s:s?, s:O, s:o, s:f}", "model",
                  cal_model_for_task(api, model, verify), "verify", verify, "dataset",
                  cal_dataset_path(api, cal_json_string_at(job->step, "dataset")), "options",
                  json_object_get(job->step, "options"), "checkpoint",
                  checkpoint_path(job, job->task), "checkpoint_seconds", api->checkpoint_seconds));
    return CAL_OK;
}

static void count_fit(cal_job *job, json_t *calibration, json_t *fit, const cal_file *statistics,
                      const cal_file *total)
{
    json_object_set_new(calibration, "verified", json_true());
    cal_fit_add(job->api, calibration, fit, statistics, total);
    if (!json_object_get(job->plan, "made"))
        set_result(job, calibration, fit, true);
}

static json_t *describe_fit(cal_job *job, const json_t *calibration, const cal_outcome *outcome)
{
    json_t *fit =
        cal_fit_new(job->api, calibration, "partial_fit", json_object_get(outcome->result, "fit"));
    json_object_set(fit, "dataset", json_object_get(job->step, "dataset"));
    json_object_set(fit, "options", json_object_get(job->step, "options"));
    json_object_set_new(fit, "job", json_string(job->id));
    return fit;
}

cal_status cal_finish_fit_step(cal_job *job, const cal_outcome *outcome, cal_error *err)
{
    json_t *calibration;
    const cal_file *statistics, *total;
    CAL_TRY(cal_job_calibration(job, &calibration, err));
    CAL_TRY(cal_outcome_require(outcome, "statistics", &statistics, err));
    CAL_TRY(cal_outcome_require(outcome, "total", &total, err));
    json_t *fit = describe_fit(job, calibration, outcome);
    bool moved_on = cal_calibration_moved_on(calibration, outcome);
    int64_t left = cal_calibration_batches_left(calibration);
    /* If data that came meanwhile has left no room under max_batches for all of this fit, the fit
     * runs again with fewer batches. `fills` then reserves them, so that this happens only once. */
    job->repeat = moved_on && left >= 0 && cal_integer_at(fit, "batches") > left;
    if (job->repeat) {
        json_object_set_new(job->step, "fills", json_true());
        return CAL_OK;
    }
    json_object_set(calibration, "columns", json_object_get(outcome->result, "columns"));
    count_fit(job, calibration, fit, statistics, moved_on ? NULL : total);
    return CAL_OK;
}

/* Plans in a database of version 1 may have this step, for a fit that is yet to be counted. */
cal_status cal_begin_sum_step(cal_job *job, cal_error *err)
{
    json_t *calibration;
    CAL_TRY(cal_job_calibration(job, &calibration, err));
    cal_file statistics = cal_file_find(job->api->store, job->id, "statistics");
    count_fit(job, calibration, json_object_get(job->step, "fit"), &statistics, NULL);
    return CAL_OK;
}
