#include "api/api.h"

#include "api/problem.h"
#include "api/query.h"
#include "api/records/repair.h"
#include "api/records/resource.h"
#include "api/routes.h"
#include "engine/base/text.h"
#include "storage/kept_files.h"
#include "storage/replies.h"

#include <string.h>

const cal_file *cal_outcome_file(const cal_outcome *outcome, const char *role)
{
    CAL_EACH (output, outcome->outputs, outcome->output_count)
        if (cal_equal(output->role, role))
            return &output->file;
    return NULL;
}

cal_status cal_outcome_require(const cal_outcome *outcome, const char *role, const cal_file **out,
                               cal_error *err)
{
    *out = cal_outcome_file(outcome, role);
    if (!*out)
        return cal_fail(err, CAL_INTERNAL, "internal_error", "the worker wrote no '%s' file", role);
    return CAL_OK;
}

/* The token's name is part of the key, so one token never gets another's remembered reply. */
static cal_digest reply_key(const cal_call *call)
{
    CAL_AUTO char *text =
        cal_format("%s\n%s", call->caller ? call->caller : "", call->idempotency_key);
    return cal_digest_bytes(text, strlen(text));
}

static cal_digest request_digest(const cal_call *call)
{
    json_auto_t *query = json_copy(call->query);
    json_object_del(query, "wait");
    CAL_AUTO char *parameters = json_dumps(query, JSON_COMPACT | JSON_SORT_KEYS);
    CAL_AUTO char *text =
        cal_format("%s\n%s\n%s", call->path, parameters ? parameters : "", call->body_digest.hex);
    return cal_digest_bytes(text, strlen(text));
}

static void remember_reply(cal_store *store, const cal_call *call)
{
    const cal_reply *reply = &call->reply;
    json_auto_t *saved =
        json_pack("{s:s, s:i, s:O, s:O*, s:s*, s:s*}", "request", request_digest(call).hex,
                  "status", (int)reply->status, "body", reply->json, "headers", reply->headers,
                  "shown_type", call->shown_type, "awaited_job", call->awaited_job);
    cal_replies_save(store, reply_key(call).hex, saved);
}

static cal_status replay_reply(const json_t *saved, cal_call *call, cal_error *err)
{
    if (!cal_equal(cal_json_string_at(saved, "request"), request_digest(call).hex))
        return cal_fail(err, CAL_INVALID, "idempotency_key_reused",
                        "this Idempotency-Key was used for a different request; use a new key");
    cal_reply_json(&call->reply, (unsigned)cal_integer_at(saved, "status"),
                   json_object_get(saved, "body"));
    call->reply.headers = json_copy(json_object_get(saved, "headers"));
    cal_reply_header(&call->reply, "Idempotency-Replayed", "true");
    const char *job = cal_json_string_at(saved, "awaited_job");
    if (job)
        cal_call_await(
            call, cal_equal(cal_json_string_at(saved, "shown_type"), "job") ? "job" : "calibration",
            job);
    return CAL_OK;
}

static cal_status run_handler(cal_api *api, cal_call *call, const cal_outcome *outcome,
                              cal_error *err)
{
    call->wait_seconds = call->route->wait_seconds;
    CAL_TRY(cal_query_seconds(call, "wait", &call->wait_seconds, err));
    const json_t *saved =
        call->idempotency_key ? cal_replies_find(api->store, reply_key(call).hex) : NULL;
    if (saved)
        return replay_reply(saved, call, err);

    if (outcome && cal_repair_is_due(outcome))
        return cal_repair_finish(api, outcome, err);
    /* A deletion goes ahead without its task's result. */
    if (outcome && outcome->error.status != CAL_OK && !call->route->frees_space) {
        *err = outcome->error;
        return err->status;
    }
    CAL_TRY(outcome ? call->route->finish(api, call, outcome, err)
                    : call->route->handle(api, call, err));
    if (call->task) {
        json_t *task = cal_store_own(api->store, CAL_TAKE(call->task));
        CAL_TRY(cal_repair_first(api, &task, err));
        call->task = json_incref(task);
    }
    if (call->idempotency_key && call->reply.json && call->reply.status < 300)
        remember_reply(api->store, call);
    return CAL_OK;
}

static cal_status transact(cal_api *api, cal_call *call, const cal_outcome *outcome)
{
    cal_error err = {0};
    cal_reply_clear(&call->reply);
    json_decref(CAL_TAKE(call->task));
    cal_store_begin(api->store, CAL_DURABLE);
    api->creator = call->own_only ? call->caller : NULL;
    cal_status status = cal_store_end(api->store, run_handler(api, call, outcome, &err), &err);
    api->creator = NULL;
    if (status != CAL_OK) {
        json_decref(CAL_TAKE(call->task));
        free(CAL_TAKE(call->awaited_job));
        cal_reply_problem(&call->reply, &err);
    }
    return status;
}

/* Unpinning makes room too, since it lets a resource expire. */
static bool frees_space(const cal_call *call)
{
    return call->route->frees_space || (cal_equal(call->route->method, "PATCH") &&
                                        json_is_false(json_object_get(call->body, "pinned")));
}

void cal_api_handle(cal_api *api, cal_call *call, const cal_outcome *outcome)
{
    /* Deleting makes room, but first needs some for its own commit. The rollback has taken the
     * files of its task, so the second try does without them. */
    static const cal_outcome lost = {.error.status = CAL_NO_SPACE};
    if (transact(api, call, outcome) == CAL_NO_SPACE && frees_space(call)) {
        cal_store_set_reserve(api->store, false);
        transact(api, call, outcome ? &lost : NULL);
        cal_store_set_reserve(api->store, true);
    }
    if (call->route->frees_space && call->reply.status == 204)
        cal_kept_files_forget(api->store, call->id);
}

void cal_api_refresh(cal_api *api, cal_call *call)
{
    cal_error err;
    json_t *document = NULL;
    cal_store_begin(api->store, CAL_DURABLE);
    cal_status status = cal_resource_find(
        api, call->shown_type, cal_json_string_at(call->reply.json, "id"), &document, &err);
    if (status == CAL_OK)
        json_object_update(call->reply.json, cal_resource_view(api, call->shown_type, document));
    if (cal_store_end(api->store, status, &err) != CAL_OK)
        cal_reply_problem(&call->reply, &err);
}
