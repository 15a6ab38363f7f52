#include "server/cli/connection.h"

#include "engine/base/json.h"
#include "engine/base/text.h"
#include "server/cli/arguments.h"
#include "server/cli/external_data.h"
#include "server/cli/interrupt.h"
#include "server/cli/output.h"
#include "server/cli/terminal.h"

#include <string.h>

cal_status cal_connection_prepare(cal_connection *connection, cal_error *err)
{
    if (!connection->url && (connection->token_path || connection->ca_file))
        return cal_fail(err, CAL_INVALID, "usage", "--token-file and --ca-file need --url");
    cal_record_input(connection->ca_file);
    if (!connection->token_path)
        return CAL_OK;
    CAL_TRY(cal_read_text(connection->token_path, &connection->token, err));
    connection->token[strcspn(connection->token, "\r\n")] = '\0';
    return CAL_OK;
}

cal_status cal_connection_open(cal_connection *connection, cal_error *err)
{
    const char *token = connection->token ? connection->token : getenv("CALIBD_TOKEN");
    cal_http_target target = {connection->url, token && *token ? token : NULL, connection->ca_file,
                              .may_restart = true};
    if (cal_connection_is_private(connection)) {
        CAL_TRY(cal_private_daemon_start(&connection->daemon, err));
        target =
            (cal_http_target){.url = connection->daemon.url, .token = connection->daemon.token};
    }
    return cal_http_open(&target, &connection->http, err);
}

void cal_connection_clear(cal_connection *connection)
{
    cal_http_free(connection->http);
    cal_private_daemon_clear(&connection->daemon);
    free(connection->token);
}

bool cal_connection_is_private(const cal_connection *connection)
{
    return !connection->url;
}

cal_status cal_remote_model_upload(const cal_connection *connection, cal_remote_model *model,
                                   cal_error *err)
{
    CAL_AUTO char *path = cal_http_path("/v1/models", "file_name", model->files.file_name);
    return cal_http_upload(connection->http, path, model->files.upload, &model->document, err);
}

void cal_remote_model_clear(cal_remote_model *model)
{
    cal_model_streams_clear(&model->files);
    json_decref(model->document);
}

static cal_status follow(cal_http *http, const char *job_path, json_t **job, cal_error *err)
{
    CAL_AUTO char *path = cal_format("%s?wait=0.25", job_path);
    for (;;) {
        const char *state = cal_json_string_at(*job, "state");
        if (cal_equal(state, "succeeded"))
            return CAL_OK;
        if (cal_equal(state, "cancelled"))
            return cal_fail(err, CAL_CONFLICT, "cancelled", "the job was cancelled on the daemon");
        if (!cal_is_one_of(state, CAL_NAMES("queued", "running")))
            return cal_fail_problem(json_object_get(*job, "error"), err);

        const json_t *progress = json_object_get(*job, "progress");
        const char *stage = cal_json_string_at(progress, "stage");
        cal_show_progress(stage ? stage : state,
                          (uint64_t)json_integer_value(json_object_get(progress, "done")),
                          (uint64_t)json_integer_value(json_object_get(progress, "total")));
        json_decref(CAL_TAKE(*job));
        CAL_TRY(cal_http_get(http, path, job, err));
    }
}

cal_status cal_remote_job_run(const cal_connection *connection, const char *path,
                              const json_t *body, json_t **job, cal_error *err)
{
    CAL_TRY(cal_http_post_json(connection->http, path, body, job, err));
    const char *id = cal_json_string_at(*job, "id");
    if (!id)
        return cal_fail(err, CAL_IO, "unexpected_answer", "the daemon gave no job; check --url");
    CAL_AUTO char *job_path = cal_format("/v1/jobs/%s", id);
    CAL_AUTO char *cancel_path = cal_format("%s/cancel", job_path);
    cal_status status = follow(connection->http, job_path, job, err);
    if (cal_interrupted() && !cal_connection_is_private(connection) &&
        cal_http_notify(connection->http, cancel_path, &(cal_error){0}) != CAL_OK)
        cal_print_line(stderr, "warning: %s could not be cancelled", job_path);
    return status;
}

/* Downloads one of the job's files to a draft of `path`. */
static cal_status fetch(cal_http *http, const json_t *job, const char *file, const char *path,
                        cal_output_file *out, cal_error *err)
{
    CAL_AUTO char *route = cal_format("/v1/jobs/%s/%s", cal_json_string_at(job, "id"), file);
    CAL_TRY(cal_output_file_open(path, out, err));
    return cal_http_download(http, route, out->draft_path, err);
}

cal_status cal_remote_job_save(const cal_connection *connection, const json_t *job,
                               const char *path, const char *data_suffix, cal_error *err)
{
    CAL_SCOPED(cal_output_file) model = {0};
    CAL_SCOPED(cal_output_file) data = {0};
    cal_status status = fetch(connection->http, job, "model", path, &model, err);
    if (status != CAL_OK && cal_equal(err->code, "external_data")) {
        CAL_AUTO char *data_path = cal_format("%s%s", path, data_suffix);
        CAL_SCOPED(cal_output_file) bundle = {0};
        CAL_TRY(cal_output_file_open(data_path, &data, err));
        CAL_TRY(fetch(connection->http, job, "bundle", path, &bundle, err));
        cal_unbundle_target target = {model.draft_path, data.draft_path, basename(data_path)};
        status = cal_unbundle(bundle.draft_path, &target, err);
    }
    CAL_TRY(status);
    CAL_TRY(cal_output_file_publish(&data, err));
    return cal_output_file_publish(&model, err);
}
