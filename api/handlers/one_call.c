/* POST /v1/quantize: one job whose steps are what a client would otherwise ask for one by one. */
#include "api/handlers/handlers.h"
#include "api/handlers/jobs.h"
#include "api/query.h"
#include "api/records/calibrations.h"
#include "api/records/uploads.h"
#include "engine/base/text.h"
#include "engine/data/feed/feed.h"
#include "engine/recipe/check.h"

static size_t count_parts(const cal_call *call, const char *name, size_t among_first)
{
    size_t count = 0;
    CAL_EACH (part, call->parts, among_first)
        count += cal_equal(part->name, name);
    return count;
}

static cal_status check_form(const cal_call *call, const json_t *recipe, const json_t *options,
                             cal_error *err)
{
    cal_recipe_needs needs;
    CAL_TRY(cal_recipe_check(recipe, true, &needs, err));
    CAL_TRY(cal_fit_options_check(options, err));
    if (json_object_get(options, "dataset"))
        return cal_fail(err, CAL_INVALID, "invalid_field",
                        "fit.dataset has no use here; send the samples as 'data'");
    if (count_parts(call, "model", call->part_count) != 1)
        return cal_fail(err, CAL_INVALID, "invalid_field",
                        "the form needs exactly one 'model', as in curl -F model=@model.onnx");
    bool needs_data =
        needs.statistics || (needs.samples_for && !cal_json_string_at(recipe, "dataset"));
    if (needs_data && !count_parts(call, "data", call->part_count))
        return cal_fail(err, CAL_INVALID, "invalid_field",
                        "this recipe needs samples as 'data', as in curl -F data=@samples.npz");
    return CAL_OK;
}

static cal_upload_source source_of(const cal_call *call, const cal_part *part)
{
    const char *creator = call->own_only ? call->caller : NULL;
    if (cal_equal(part->name, "model"))
        return (cal_upload_source){"model", part->file, cal_query_text(call, "file_name"), creator};
    return (cal_upload_source){"dataset", part->file, NULL, creator};
}

/* Says which of several files a step's error is about. */
static json_t *subject_of(const cal_call *call, const cal_part *part)
{
    size_t count = count_parts(call, part->name, call->part_count);
    size_t number = count_parts(call, part->name, (size_t)(part - call->parts)) + 1;
    return count > 1 ? json_sprintf("%s file %zu of %zu", part->name, number, count) : NULL;
}

/* Every upload is read before anything is fitted, so that a bad one fails the job early. */
static void plan_steps(cal_job *job, const cal_call *call, json_t *recipe, json_t *options)
{
    CAL_EACH (part, call->parts, call->part_count) {
        cal_upload_source source = source_of(call, part);
        cal_job_add_step(job, json_pack("{s:s, s:s, s:s?, s:s*, s:o, s:o*}", "do", "upload", "type",
                                        source.type, "file_name", source.file_name, "creator",
                                        source.creator, "role",
                                        json_sprintf("part %td", part - call->parts), "subject",
                                        subject_of(call, part)));
    }
    cal_job_add_step(job, json_pack("{s:s}", "do", "calibrate"));
    CAL_EACH (part, call->parts, call->part_count) {
        cal_upload_source source = source_of(call, part);
        if (cal_equal(source.type, "dataset"))
            cal_job_add_step(job, json_pack("{s:s, s:s, s:O, s:b, s:o*}", "do", "fit", "dataset",
                                            cal_upload_id(&source).text, "options", options,
                                            "enabled", true, "subject", subject_of(call, part)));
    }
    cal_job_add_step(job, json_pack("{s:s, s:O}", "do", "quantize", "recipe", recipe));
    json_object_set_new(job->plan, "made",
                        json_pack("{s:n, s:[], s:n}", "model", "datasets", "calibration"));
}

static json_t *form_field(cal_api *api, const cal_call *call, const char *name)
{
    json_t *value = json_object_get(call->body, name);
    return value && !json_is_null(value) ? value : cal_store_own(api->store, json_object());
}

cal_status cal_handle_one_call(cal_api *api, cal_call *call, cal_error *err)
{
    json_t *recipe = form_field(api, call, "recipe");
    json_t *options = form_field(api, call, "fit");
    json_t *datasets;
    cal_job job;
    CAL_TRY(check_form(call, recipe, options, err));
    CAL_TRY(cal_recipe_datasets(api, recipe, &datasets, err));
    CAL_TRY(cal_job_for_call(api, call, "quantize", &job, err));
    plan_steps(&job, call, recipe, options);
    cal_job_submit(&job);
    cal_job_hold_all(&job, datasets);
    for (size_t i = 0; i < call->part_count; i++) {
        const json_t *step = json_array_get(json_object_get(job.plan, "steps"), i);
        cal_file_put(api->store, job.id, cal_json_string_at(step, "role"), &call->parts[i].file);
    }
    cal_job_reply(&job, call);
    return CAL_OK;
}

static json_t *new_resource(const cal_job *job, const char *id)
{
    json_t *document =
        cal_resource_new(job->api, id, cal_json_string_at(job->document, "created_by"));
    json_object_set(document, "labels", json_object_get(job->document, "labels"));
    return document;
}

/* With no outcome, this sets a task unless the upload is already stored. */
static void store_upload(cal_job *job, const cal_outcome *outcome)
{
    cal_store *store = job->api->store;
    cal_upload_source source = {
        cal_json_string_at(job->step, "type"),
        cal_file_find(store, job->id, cal_json_string_at(job->step, "role")),
        cal_json_string_at(job->step, "file_name"), cal_json_string_at(job->step, "creator")};
    cal_id id = cal_upload_id(&source);
    json_t *stored = cal_record_find(store, source.type, id.text);
    if (stored) {
        cal_record_update(store, stored); /* which puts off its expiry */
    } else if (outcome) {
        cal_upload_insert(job->api, new_resource(job, id.text), &source, outcome);
    } else {
        job->task = cal_store_own(store, cal_upload_task(&source));
        return;
    }
    cal_record_hold(store, job->id, id.text);
    json_t *made = json_object_get(job->plan, "made");
    if (cal_equal(source.type, "model"))
        json_object_set_new(made, "model", json_string(id.text));
    else
        json_array_append_new(json_object_get(made, "datasets"), json_string(id.text));
}

cal_status cal_begin_upload_step(cal_job *job, cal_error *err)
{
    (void)err;
    store_upload(job, NULL);
    return CAL_OK;
}

cal_status cal_finish_upload_step(cal_job *job, const cal_outcome *outcome, cal_error *err)
{
    (void)err;
    store_upload(job, outcome);
    return CAL_OK;
}

cal_status cal_begin_calibrate_step(cal_job *job, cal_error *err)
{
    json_t *made = json_object_get(job->plan, "made");
    json_t *model;
    CAL_TRY(cal_resource_find(job->api, "model", cal_json_string_at(made, "model"), &model, err));
    json_t *calibration = new_resource(job, cal_id_random("cal").text);
    const json_t *named = cal_json_string_at(job->document, "name") ? job->document : model;
    json_object_set(calibration, "name", json_object_get(named, "name"));
    CAL_TRY(cal_calibration_insert(job->api, calibration, model, err));
    json_object_set(made, "calibration", json_object_get(calibration, "id"));
    cal_job_join(job, calibration, true);
    return CAL_OK;
}
