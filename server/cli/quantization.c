#include "server/cli/quantization.h"

#include "engine/base/json.h"
#include "engine/base/text.h"
#include "server/cli/feeding.h"

#include <fnmatch.h>
#include <string.h>
#include <unistd.h>

void cal_quantization_clear(cal_quantization *run)
{
    CAL_EACH (model, run->models, run->count) {
        cal_remote_model_clear(&model->remote);
        json_decref(model->fit);
        json_decref(model->recipe);
        json_decref(model->calibration);
    }
    free(run->models);
    json_decref(run->reports);
    cal_data_files_clear(&run->budget_data);
    cal_data_files_clear(&run->replay_data);
    cal_data_files_clear(&run->data);
    json_decref(run->fit);
    json_decref(run->recipe);
    cal_model_source_clear(&run->source);
    cal_connection_clear(&run->connection);
}

cal_status cal_run_model_blame(const cal_run_model *model, cal_status status, cal_error *err)
{
    if (status == CAL_OK || !model->name)
        return status;
    return cal_fail(err, status, err->code, "%s: %s", model->name, err->detail);
}

const json_t *cal_run_model_refusal(const cal_run_model *model)
{
    const json_t *refusal = json_object_get(model->remote.document, "refusal");
    return json_is_object(refusal) ? refusal : NULL;
}

bool cal_run_model_has_port(const cal_run_model *model, const char *list, const char *pattern)
{
    const json_t *ports = json_object_get(model->remote.document, list);
    for (size_t i = 0; i < json_array_size(ports); i++) {
        const char *name = cal_json_string_at(json_array_get(ports, i), "name");
        if (name && (cal_equal(name, pattern) || fnmatch(pattern, name, 0) == 0))
            return true;
    }
    return false;
}

/* Where a recipe wants a data set's id, the command line also takes a path. */
static cal_status find_named_data(const cal_quantization *run, const json_t *holder,
                                  cal_data_files *out, cal_error *err)
{
    char *path = (char *)cal_json_string_at(holder, "dataset");
    if (!path || (!cal_connection_is_private(&run->connection) && access(path, F_OK) != 0))
        return CAL_OK;
    return cal_data_files_find(&path, 1, out, err);
}

cal_status cal_quantization_find_data(cal_quantization *run, char *const *paths, size_t count,
                                      cal_error *err)
{
    CAL_TRY(cal_data_files_find(paths, count, &run->data, err));
    CAL_TRY(find_named_data(run, run->recipe, &run->replay_data, err));
    return find_named_data(run, json_object_get(run->recipe, "accuracy"), &run->budget_data, err);
}

static cal_status upload_named_data(cal_quantization *run, const cal_run_model *model,
                                    cal_data_files *files, json_t *holder, cal_error *err)
{
    if (!files->count)
        return CAL_OK;
    const json_t *own = json_object_get(holder, "fit");
    cal_data_reader reader = {.model = &model->remote,
                              .options = json_is_object(own) ? own : run->fit,
                              .inherited = !json_is_object(own),
                              .labels = cal_json_string_at(holder, "labels"),
                              .shares_data = run->count > 1};
    json_t *id = NULL;
    CAL_TRY(cal_data_upload(&run->connection, files, &reader, &id, err));
    json_object_set(holder, "dataset", id);
    return CAL_OK;
}

static cal_status complete_recipe(cal_quantization *run, cal_run_model *model, cal_error *err)
{
    json_t *recipe = model->recipe = json_deep_copy(run->recipe);
    if (cal_run_model_refusal(model))
        return CAL_OK;
    CAL_TRY(upload_named_data(run, model, &run->replay_data, recipe, err));
    return upload_named_data(run, model, &run->budget_data, json_object_get(recipe, "accuracy"),
                             err);
}

cal_status cal_quantization_upload(cal_quantization *run, cal_error *err)
{
    CAL_TRY(cal_connection_open(&run->connection, err));
    CAL_EACH (model, run->models, run->count)
        CAL_TRY(cal_run_model_blame(
            model, cal_remote_model_upload(&run->connection, &model->remote, err), err));
    if (run->data.count)
        CAL_TRY(cal_feed_models(run, err));
    CAL_EACH (model, run->models, run->count)
        CAL_TRY(cal_run_model_blame(model, complete_recipe(run, model, err), err));
    CAL_TRY(cal_data_account(&run->data, err));
    CAL_TRY(cal_data_account(&run->replay_data, err));
    return cal_data_account(&run->budget_data, err);
}

/* The name of the model's file or folder, cut to what a resource's name may hold. */
static json_t *name_of_model(const char *path)
{
    enum { MAX_BYTES = 66 }; /* a byte that is not UTF-8 becomes three */
    CAL_AUTO char *real = realpath(path, NULL);
    const char *name = basename(path);
    if (real && cal_is_one_of(name, CAL_NAMES("", ".", "..")))
        name = basename(real);
    json_t *whole = json_string(name);
    if (whole && json_string_length(whole) <= 3 * (size_t)MAX_BYTES)
        return whole;
    json_decref(whole);
    return cal_json_format("%.*s", MAX_BYTES, name);
}

/* The caller frees it. */
static char *route_of(const cal_run_model *model, const char *action)
{
    const char *id = cal_json_string_at(model->calibration, "id");
    return cal_format("/v1/calibrations/%s/%s", id ? id : "", action);
}

static cal_status calibrate(const cal_quantization *run, cal_run_model *model, cal_error *err)
{
    if (cal_run_model_refusal(model))
        return cal_fail_problem(cal_run_model_refusal(model), err);
    json_auto_t *job = NULL;
    json_auto_t *body =
        json_pack("{sO? so}", "model", json_object_get(model->remote.document, "id"), "name",
                  name_of_model(model->name ? model->name : run->source.argument));
    CAL_TRY(cal_http_post_json(run->connection.http, "/v1/calibrations", body, &model->calibration,
                               err));
    CAL_AUTO char *route = route_of(model, "partial_fit");
    return model->fit ? cal_remote_job_run(&run->connection, route, model->fit, &job, err) : CAL_OK;
}

static cal_status fetch_report(cal_quantization *run, const json_t *job, const char *name,
                               cal_error *err)
{
    json_auto_t *report = NULL, *key = cal_json_text(name);
    CAL_AUTO char *route = cal_format("/v1/jobs/%s/report", cal_json_string_at(job, "id"));
    CAL_TRY(cal_http_get(run->connection.http, route, &report, err));
    json_object_set(run->reports, json_string_value(key), report);
    return CAL_OK;
}

cal_status cal_quantization_run(cal_quantization *run, cal_run_model *model, json_t *fields,
                                const char *result_name, json_t **job, cal_error *err)
{
    if (!model->calibration)
        CAL_TRY(calibrate(run, model, err));
    json_auto_t *recipe = json_copy(model->recipe);
    json_object_update(recipe, fields);
    CAL_AUTO char *route = route_of(model, "quantize");
    cal_status status = cal_remote_job_run(&run->connection, route, recipe, job, err);
    if (run->reports && status == CAL_OK)
        return fetch_report(run, *job, result_name, err);
    if (run->reports && cal_equal(cal_json_string_at(*job, "state"), "failed"))
        run->keeps_report = fetch_report(run, *job, result_name, &(cal_error){0}) == CAL_OK;
    return status;
}
