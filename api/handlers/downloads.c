/* What a quantize job made, and the prepared model. A tar is never stored: its headers are put
 * between the files as they are sent, and hold no time or owner, so its bytes are always the same.
 */
#include "api/handlers/handlers.h"
#include "api/handlers/jobs.h"
#include "api/records/repair.h"
#include "api/summary.h"
#include "engine/base/text.h"
#include "storage/queue.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

cal_status cal_job_require_output(cal_api *api, const json_t *job, const char *role, cal_error *err)
{
    const char *id = cal_id_of(job);
    const char *state = cal_json_string_at(job, "state");
    if (cal_file_find(api->store, id, role).path)
        return CAL_OK;
    if (!cal_equal(cal_json_string_at(job, "kind"), "quantize"))
        return cal_fail(err, CAL_CONFLICT, "no_such_output",
                        "job '%s' has no %s, since it is not a quantize job; see its result", id,
                        role);
    if (cal_queue_has(api->store, id))
        return cal_fail(err, CAL_CONFLICT, "job_not_finished",
                        "job '%s' is still %s; wait for it with GET /v1/jobs/%s?wait=600", id,
                        state, id);
    const char *cause = cal_json_string_at(json_object_get(job, "error"), "detail");
    return cal_fail(err, CAL_CONFLICT, "no_such_output", "job '%s' has no %s; it is %s%s%s", id,
                    role, state, cause ? ": " : "", cause ? cause : "");
}

static cal_status require_output(cal_api *api, const cal_call *call, const char *role,
                                 cal_error *err)
{
    json_t *job;
    CAL_TRY(cal_resource_find(api, "job", call->id, &job, err));
    return cal_job_require_output(api, job, role, err);
}

cal_status cal_handle_model_download(cal_api *api, cal_call *call, cal_error *err)
{
    CAL_TRY(require_output(api, call, "model", err));
    if (cal_file_find(api->store, call->id, "data").path)
        return cal_fail(err, CAL_CONFLICT, "external_data",
                        "this model is not one ONNX file; GET /v1/jobs/%s/bundle has it "
                        "with its external data",
                        call->id);
    if (cal_call_verifies_first(api, call, call->id, CAL_NAMES("model")))
        return CAL_OK;
    cal_file model = cal_file_find(api->store, call->id, "model");
    cal_reply_download(&call->reply, model.digest, "model.onnx");
    return cal_reply_file(&call->reply, "application/octet-stream", &model, err);
}

cal_status cal_handle_report(cal_api *api, cal_call *call, cal_error *err)
{
    CAL_TRY(require_output(api, call, "report", err));
    if (cal_call_verifies_first(api, call, call->id, CAL_NAMES("report")))
        return CAL_OK;
    cal_file report = cal_file_find(api->store, call->id, "report");
    call->reply.etag = report.digest;
    return cal_reply_file(&call->reply, "application/json", &report, err);
}

cal_status cal_handle_summary(cal_api *api, cal_call *call, cal_error *err)
{
    json_t *job;
    CAL_TRY(cal_resource_find(api, "job", call->id, &job, err));
    if (!cal_is_one_of(cal_json_string_at(job, "kind"), CAL_NAMES("quantize", "evaluation")) ||
        !cal_equal(cal_json_string_at(job, "state"), "succeeded"))
        return cal_fail(err, CAL_CONFLICT, "no_such_output",
                        "job '%s' is not a quantize job or an evaluation that has succeeded, and "
                        "so has no summary",
                        call->id);
    CAL_AUTO char *text = cal_summary_text(json_object_get(job, "result"));
    cal_reply_bytes(&call->reply, "text/plain; charset=utf-8", text, strlen(text));
    return CAL_OK;
}

/* POSIX ustar. */
typedef struct {
    char name[100], mode[8], owner[8], group[8], size[12], time[12], checksum[8], type;
    char link[100], magic[6], version[2], rest[247];
} tar_header;

static tar_header make_header(const char *name, uint64_t size_bytes)
{
    tar_header header = {.mode = "0000644",
                         .owner = "0000000",
                         .group = "0000000",
                         .time = "00000000000",
                         .type = '0',
                         .magic = "ustar",
                         .version = {'0', '0'}};
    snprintf(header.name, sizeof header.name, "%s", name);
    if (size_bytes < 1ULL << 33) {
        snprintf(header.size, sizeof header.size, "%011" PRIo64, size_bytes);
    } else { /* beyond eleven octal digits: GNU's base-256 form */
        header.size[0] = (char)0x80;
        for (size_t i = 0; i < sizeof size_bytes; i++)
            header.size[sizeof header.size - 1 - i] = (char)(size_bytes >> (8 * i));
    }
    memset(header.checksum, ' ', sizeof header.checksum);
    unsigned sum = 0;
    for (size_t i = 0; i < sizeof header; i++)
        sum += ((const unsigned char *)&header)[i];
    snprintf(header.checksum, sizeof header.checksum - 1, "%06o", sum & 0777777U);
    return header;
}

static const struct {
    const char *role, *name;
} members[] = {
    {"model", "model.onnx"},   {"data", "model.onnx.data"}, {"recipe", "recipe.json"},
    {"ranges", "ranges.json"}, {"report", "report.json"},   {"config", "config.json"},
};

/* `files` has one for each of `members`. Those without a path are left out. */
static cal_status reply_tar(cal_reply *reply, const cal_file *files, const char *name,
                            cal_error *err)
{
    static const char type[] = "application/x-tar";
    static const char zeros[2 * sizeof(tar_header)];
    struct sha256_ctx hash;
    sha256_init(&hash);
    CAL_EACH (file, files, CAL_COUNT(members)) {
        if (!file->path)
            continue;
        tar_header header = make_header(members[file - files].name, file->size_bytes);
        cal_reply_bytes(reply, type, &header, sizeof header);
        CAL_TRY(cal_reply_file(reply, type, file, err));
        cal_reply_bytes(reply, type, zeros, -file->size_bytes % sizeof header);
        sha256_update(&hash, sizeof file->digest, (const uint8_t *)file->digest.hex);
    }
    cal_reply_bytes(reply, type, zeros, sizeof zeros);
    cal_reply_download(reply, cal_digest_finish(&hash), name);
    return CAL_OK;
}

cal_status cal_handle_bundle(cal_api *api, cal_call *call, cal_error *err)
{
    CAL_TRY(require_output(api, call, "model", err));
    cal_file files[CAL_COUNT(members)];
    const char *roles[CAL_COUNT(members) + 1] = {0};
    for (size_t i = 0; i < CAL_COUNT(members); i++) {
        roles[i] = members[i].role;
        files[i] = cal_file_find(api->store, call->id, roles[i]);
    }
    if (cal_call_verifies_first(api, call, call->id, roles))
        return CAL_OK;
    return reply_tar(&call->reply, files, "bundle.tar", err);
}

cal_status cal_handle_prepared(cal_api *api, cal_call *call, cal_error *err)
{
    json_t *model;
    CAL_TRY(cal_resource_find(api, "model", call->id, &model, err));
    const char *path = cal_file_find(api->store, call->id, "prepared").path;
    if (!path)
        return cal_fail(err, CAL_CONFLICT, "no_such_output",
                        "model '%s' was not prepared; its `refusal` says why", call->id);
    call->task = json_pack("{s:s, s:s}", "kind", "prepared", "prepared", path);
    return CAL_OK;
}

cal_status cal_finish_prepared(cal_api *api, cal_call *call, const cal_outcome *outcome,
                               cal_error *err)
{
    (void)api;
    const cal_file *model, *data = cal_outcome_file(outcome, "data");
    CAL_TRY(cal_outcome_require(outcome, "model", &model, err));
    if (data)
        return reply_tar(&call->reply, (cal_file[CAL_COUNT(members)]){*model, *data},
                         "prepared.tar", err);
    cal_reply_download(&call->reply, model->digest, "prepared.onnx");
    return cal_reply_file(&call->reply, "application/octet-stream", model, err);
}
