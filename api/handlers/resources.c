/* The routes that models, data sets, calibrations and jobs have in common. */
#include "api/handlers/handlers.h"
#include "api/problem.h"
#include "api/query.h"
#include "api/records/resource.h"
#include "engine/base/text.h"
#include "storage/queue.h"

cal_status cal_handle_get(cal_api *api, cal_call *call, cal_error *err)
{
    json_t *document;
    CAL_TRY(cal_resource_find(api, call->route->type, call->id, &document, err));
    cal_resource_reply(api, call, call->route->type, document, 200);
    if (cal_equal(call->route->type, "job"))
        cal_call_await(call, "job", call->id);
    return CAL_OK;
}

cal_status cal_handle_list(cal_api *api, cal_call *call, cal_error *err)
{
    static const char *const texts[] = {"name",  "created_by", "model",
                                        "state", "kind",       "calibration"};
    json_auto_t *labels = cal_query_labels(call);
    json_auto_t *fields = json_object();
    CAL_EACH (name, texts, CAL_COUNT(texts))
        if (cal_query_text(call, *name))
            json_object_set_new(fields, *name, json_string(cal_query_text(call, *name)));
    bool pinned = false;
    CAL_TRY(cal_query_bool(call, "pinned", &pinned, err));
    if (cal_query_text(call, "pinned"))
        json_object_set_new(fields, "pinned", json_boolean(pinned));

    int choice;
    cal_fields given = cal_fields_open(fields, "", NULL, err);
    cal_field_choice(&given, "state",
                     CAL_NAMES("queued", "running", "succeeded", "failed", "cancelled"), &choice);
    cal_field_choice(&given, "kind",
                     CAL_NAMES("partial_fit", "quantize", "evaluation", "generation"), &choice);
    CAL_TRY(err->status);
    cal_record_filter filter = {
        .type = call->route->type, .fields = fields, .labels = labels, .creator = api->creator};
    return cal_resource_reply_page(api, call, filter, err);
}

cal_status cal_handle_patch(cal_api *api, cal_call *call, cal_error *err)
{
    json_t *document;
    CAL_TRY(cal_resource_find(api, call->route->type, call->id, &document, err));
    cal_fields fields = cal_fields_open(call->body, "", CAL_NAMES("name", "labels", "pinned"), err);
    CAL_TRY(cal_resource_annotate(document, &fields));
    cal_record_update(api->store, document);
    cal_resource_reply(api, call, call->route->type, document, 200);
    return CAL_OK;
}

/* A fit's hold is shown as its calibration's, since that is what a user can look up. */
static json_t *list_holders(cal_api *api, const char *id, bool without_fits)
{
    json_t *holders = cal_store_own(api->store, json_object());
    const json_t *rows = cal_record_holders(api->store, id);
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        const char *parent = cal_json_string_at(row, "parent");
        const char *holder = parent ? parent : cal_id_of(row);
        if (!parent || !without_fits)
            json_object_set_new(
                holders, holder,
                json_pack("{s:s, s:s}", "id", holder, "type",
                          parent ? "calibration" : cal_json_string_at(row, "type")));
    }
    return holders;
}

static void refuse_held(cal_api *api, cal_call *call, json_t *holders)
{
    json_t *list = json_array();
    const char *names[12] = {0};
    const char *id;
    json_t *holder;
    json_object_foreach (holders, id, holder) {
        if (!cal_resource_is_visible(api, id))
            continue;
        size_t index = json_array_size(list);
        if (index + 1 < CAL_COUNT(names))
            names[index] = index + 2 < CAL_COUNT(names) ? id : "...";
        json_array_append(list, holder);
    }
    CAL_AUTO char *some = cal_join_names(names);
    const char *others = json_array_size(list) == json_object_size(holders) ? ""
                         : *some ? ", and by resources of another token"
                                 : "resources of another token";
    cal_error err;
    cal_error_set(&err, CAL_CONFLICT, "in_use",
                  "%s '%s' is held by %s%s; delete the calibrations and cancel the jobs first%s",
                  call->route->type, call->id, some, others,
                  cal_equal(call->route->type, "dataset")
                      ? ", or add ?force=true to drop it from fits and keep their statistics"
                      : "");
    cal_reply_problem(&call->reply, &err);
    json_object_set_new(call->reply.json, "holders", list);
}

cal_status cal_handle_delete(cal_api *api, cal_call *call, cal_error *err)
{
    bool force = false;
    json_t *document;
    CAL_TRY(cal_query_bool(call, "force", &force, err));
    CAL_TRY(cal_resource_find(api, call->route->type, call->id, &document, err));
    if (cal_queue_has(api->store, call->id))
        return cal_fail(err, CAL_CONFLICT, "job_not_finished",
                        "job '%s' has not ended; POST /v1/jobs/%s/cancel first", call->id,
                        call->id);
    json_t *holders = list_holders(api, call->id, force);
    if (json_object_size(holders)) {
        refuse_held(api, call, holders);
        return CAL_OK;
    }
    cal_record_delete(api->store, call->id);
    call->reply.status = 204;
    return CAL_OK;
}
