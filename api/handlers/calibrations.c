/* Creating and changing calibrations. */
#include "api/records/calibrations.h"
#include "api/handlers/handlers.h"
#include "api/handlers/jobs.h"
#include "api/records/uploads.h"
#include "engine/base/text.h"

static cal_status apply_settings(json_t *calibration, const cal_fields *fields)
{
    bool enabled;
    int64_t limit;
    if (cal_field_bool(fields, "enabled", &enabled))
        json_object_set_new(calibration, "enabled", json_boolean(enabled));
    if (cal_field_integer(fields, "max_batches", 0, INT64_MAX, &limit))
        json_object_set_new(calibration, "max_batches", json_integer(limit));
    else if (json_is_null(json_object_get(fields->object, "max_batches")))
        json_object_set_new(calibration, "max_batches", json_null());
    return cal_resource_annotate(calibration, fields);
}

#define SETTINGS "enabled", "max_batches", "name", "labels", "pinned"

cal_status cal_handle_patch_calibration(cal_api *api, cal_call *call, cal_error *err)
{
    json_t *calibration;
    CAL_TRY(cal_resource_find(api, "calibration", call->id, &calibration, err));
    cal_fields fields = cal_fields_open(call->body, "", CAL_NAMES(SETTINGS), err);
    CAL_TRY(apply_settings(calibration, &fields));
    cal_record_update(api->store, calibration);
    cal_resource_reply(api, call, "calibration", calibration, 200);
    return CAL_OK;
}

/* The source's fits that have a stored data set that the caller may use. Each other one gets a
 * warning. */
static json_t *fits_to_replay(cal_api *api, const char *source_id, json_t *warnings)
{
    json_t *kept = cal_store_own(api->store, json_array());
    const json_t *fits = cal_calibration_fits(api, source_id, 0);
    for (size_t i = 0; i < json_array_size(fits); i++) {
        json_t *fit = json_array_get(fits, i);
        /* The source has accepted this data already, so its drift is not judged again. */
        json_object_del(json_object_get(fit, "options"), "max_drift");
        const char *dataset = cal_json_string_at(fit, "dataset");
        if (cal_dataset_path(api, dataset) && cal_resource_is_visible(api, dataset))
            json_array_append(kept, fit);
        else
            cal_warn(warnings, "fit_not_replayed", "fit '%s' has no stored data set to replay",
                     cal_id_of(fit));
    }
    return kept;
}

/* Queues the source's fits on the new calibration, and notes them in its reply. Each is a job,
 * unless that would fill the queue; then one job runs them all. */
static cal_status replay(cal_api *api, cal_call *call, json_t *calibration, const char *source_id,
                         cal_error *err)
{
    json_t *source;
    CAL_TRY(cal_resource_find(api, "calibration", source_id, &source, err));
    CAL_TRY(cal_calibration_require_fits(api, source, err));
    CAL_TRY(cal_queue_require_room(api, err));
    if (!json_object_get(call->body, "max_batches"))
        json_object_set(calibration, "max_batches", json_object_get(source, "max_batches"));
    json_auto_t *warnings = json_array();
    const json_t *fits = fits_to_replay(api, source_id, warnings);
    size_t count = json_array_size(fits);
    if (!count)
        return cal_fail(err, CAL_CONFLICT, "samples_required",
                        "no fit of calibration '%s' has a stored data set to replay; upload the "
                        "data sets again, or call partial_fit on a new calibration",
                        source_id);
    size_t fits_per_job = (int64_t)count < cal_queue_room(api) ? 1 : count;
    json_auto_t *jobs = json_array();
    for (size_t first = 0; first < count; first += fits_per_job) {
        cal_job job = cal_job_new(api, "partial_fit", call->caller);
        for (size_t i = first; i < first + fits_per_job; i++) {
            const json_t *fit = json_array_get(fits, i);
            cal_partial_fit_add(&job, calibration, cal_json_string_at(fit, "dataset"),
                                json_object_get(fit, "options"));
        }
        cal_partial_fit_submit(&job, calibration);
        json_array_append_new(jobs, json_string(job.id));
        cal_call_await(call, "calibration", job.id);
    }
    json_object_set(calibration, "jobs", jobs);
    json_object_set(calibration, "warnings", warnings);
    return CAL_OK;
}

cal_status cal_handle_create_calibration(cal_api *api, cal_call *call, cal_error *err)
{
    const char *model_id = NULL;
    const char *source_id = NULL;
    json_t *calibration = cal_resource_new(api, cal_id_random("cal").text, call->caller);
    CAL_TRY(cal_resource_annotate_from_query(calibration, call, err));
    cal_fields fields =
        cal_fields_open(call->body, "", CAL_NAMES("model", "replay_from", SETTINGS), err);
    cal_field_string(&fields, "model", &model_id);
    if (cal_field_string(&fields, "replay_from", &source_id))
        cal_field_require(&fields, "model");
    CAL_TRY(apply_settings(calibration, &fields));

    json_t *model = NULL;
    if (model_id)
        CAL_TRY(cal_resource_find(api, "model", model_id, &model, err));
    CAL_TRY(cal_calibration_insert(api, calibration, model, err));
    if (source_id)
        CAL_TRY(replay(api, call, calibration, source_id, err));
    cal_resource_reply(api, call, "calibration", calibration, 201);
    return CAL_OK;
}
