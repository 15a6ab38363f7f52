#include "api/records/resource.h"

#include "api/query.h"
#include "engine/base/text.h"
#include "storage/damage.h"
#include "storage/queue.h"

#include <stdio.h>
#include <string.h>
#include <sys/random.h>

enum { MAX_NAME_BYTES = 200, MAX_LABELS = 64, DEFAULT_PAGE = 100, MAX_PAGE = 1000 };

cal_id cal_id_random(const char *prefix)
{
    uint8_t bytes[16];
    /* getrandom() always fills a buffer this small in one call. */
    if (getrandom(bytes, sizeof bytes, 0) < 0)
        abort();
    cal_id id;
    snprintf(id.text, sizeof id.text, "%s_%.20s", prefix,
             cal_digest_bytes(bytes, sizeof bytes).hex);
    return id;
}

cal_id cal_id_from_digest(const char *prefix, cal_digest digest)
{
    cal_id id;
    snprintf(id.text, sizeof id.text, "%s_%.32s", prefix, digest.hex);
    return id;
}

cal_status cal_resource_find(cal_api *api, const char *type, const char *id, json_t **out,
                             cal_error *err)
{
    *out = cal_record_find(api->store, type, id);
    if (!*out || (api->creator && !cal_equal(cal_json_string_at(*out, "created_by"), api->creator)))
        return cal_fail(err, CAL_NOT_FOUND, "not_found",
                        "there is no %s '%.100s'; GET /v1/%ss lists those that exist", type, id,
                        type);
    return CAL_OK;
}

bool cal_resource_is_visible(cal_api *api, const char *id)
{
    return !api->creator || !cal_record_is_foreign(api->store, id, api->creator);
}

json_t *cal_resource_new(cal_api *api, const char *id, const char *created_by)
{
    return cal_store_own(api->store,
                         json_pack("{s:s, s:n, s:{}, s:b, s:s?}", "id", id, "name", "labels",
                                   "pinned", false, "created_by", created_by));
}

static bool check_labels(const cal_fields *labels)
{
    if (json_object_size(labels->object) > MAX_LABELS)
        return cal_field_fail(labels, "", "has more than %d entries", MAX_LABELS);
    const char *key;
    json_t *value;
    json_object_foreach (labels->object, key, value) {
        if (!*key || strlen(key) > MAX_NAME_BYTES || strchr(key, '='))
            return cal_field_fail(labels, "", "needs keys of 1 to %d bytes without '='",
                                  MAX_NAME_BYTES);
        if (!json_is_string(value) || json_string_length(value) > MAX_NAME_BYTES)
            return cal_field_fail(labels, key, "must be a string of at most %d bytes",
                                  MAX_NAME_BYTES);
    }
    return labels->object;
}

cal_status cal_resource_annotate(json_t *document, const cal_fields *fields)
{
    const char *name = "";
    cal_field_string(fields, "name", &name);
    if (strlen(name) > MAX_NAME_BYTES)
        cal_field_fail(fields, "name", "must be at most %d bytes long", MAX_NAME_BYTES);
    if (json_object_get(fields->object, "name"))
        json_object_set(document, "name", json_object_get(fields->object, "name"));

    cal_fields labels = cal_fields_enter(fields, "labels", NULL);
    if (check_labels(&labels))
        json_object_set(document, "labels", labels.object);
    bool pinned;
    if (cal_field_bool(fields, "pinned", &pinned))
        json_object_set_new(document, "pinned", json_boolean(pinned));
    return fields->err->status;
}

cal_status cal_resource_annotate_from_query(json_t *document, const cal_call *call, cal_error *err)
{
    bool pinned = json_is_true(json_object_get(document, "pinned"));
    CAL_TRY(cal_query_bool(call, "pinned", &pinned, err));
    json_auto_t *given = json_pack("{s:s*, s:o, s:b}", "name", cal_query_text(call, "name"),
                                   "labels", cal_query_labels(call), "pinned", pinned);
    json_object_update_missing(json_object_get(given, "labels"),
                               json_object_get(document, "labels"));
    cal_fields fields = cal_fields_open(given, "", NULL, err);
    return cal_resource_annotate(document, &fields);
}

json_t *cal_resource_view(cal_api *api, const char *type, json_t *document)
{
    const char *id = cal_id_of(document);
    json_t *progress = json_object_get(api->progress, id);
    json_object_set(document, "damaged", cal_damaged_roles(api->store, id));
    /* Another token may have added a fit to the caller's calibration. */
    for (const char *const *key = CAL_NAMES("dataset", "job"); cal_equal(type, "fit") && *key;
         key++)
        if (!cal_resource_is_visible(api, cal_json_string_at(document, *key)))
            json_object_set_new(document, *key, json_null());
    if (cal_equal(type, "calibration"))
        json_object_set_new(document, "pending_jobs",
                            json_integer(cal_queue_length(api->store, id, false)));
    else if (progress && cal_equal(cal_json_string_at(document, "state"), "running"))
        json_object_set(document, "progress", progress);
    return document;
}

void cal_resource_reply(cal_api *api, cal_call *call, const char *type, json_t *document,
                        unsigned status)
{
    cal_reply_json(&call->reply, status, cal_resource_view(api, type, document));
    if (status == 201 || status == 202)
        cal_reply_header(&call->reply, "Location", "/v1/%ss/%s", type, cal_id_of(document));
}

cal_status cal_resource_reply_page(cal_api *api, cal_call *call, cal_record_filter filter,
                                   cal_error *err)
{
    filter.limit = DEFAULT_PAGE;
    CAL_TRY(cal_query_integer(call, "limit", 1, MAX_PAGE, &filter.limit, err));
    CAL_TRY(cal_query_integer(call, "cursor", 0, INT64_MAX, &filter.cursor, err));
    int64_t next = 0;
    json_t *items = cal_records_list(api->store, &filter, &next);
    for (size_t i = 0; i < json_array_size(items); i++)
        cal_resource_view(api, filter.type, json_array_get(items, i));
    json_auto_t *page = json_pack("{s:O, s:o?}", "items", items, "next",
                                  next ? cal_query_page_link(call, next) : NULL);
    cal_reply_json(&call->reply, 200, page);
    return CAL_OK;
}

void cal_call_await(cal_call *call, const char *shown_type, const char *job)
{
    free(call->awaited_job);
    call->awaited_job = cal_strdup(job);
    call->shown_type = shown_type;
}
