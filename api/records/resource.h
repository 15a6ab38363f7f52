/* What models, data sets, calibrations and jobs have in common. For handlers: the JSON returned
 * belongs to the transaction. */
#pragma once

#include "api/api.h"
#include "engine/base/fields.h"
#include "engine/base/json.h"
#include "storage/records.h"

typedef struct {
    char text[48];
} cal_id;

cal_id cal_id_random(const char *prefix);
cal_id cal_id_from_digest(const char *prefix, cal_digest digest);

static inline const char *cal_id_of(const json_t *document)
{
    return cal_json_string_at(document, "id");
}

static inline int64_t cal_integer_at(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

/* Fails with not_found, also for what the caller may not see. */
cal_status cal_resource_find(cal_api *api, const char *type, const char *id, json_t **out,
                             cal_error *err);

/* Whether the caller may use the record with this id, or be told the id. A fit is as visible as its
 * calibration, and a record that is gone is visible. */
bool cal_resource_is_visible(cal_api *api, const char *id);

/* A document with the common fields and no name, not yet inserted. */
json_t *cal_resource_new(cal_api *api, const char *id, const char *created_by);

/* Sets name, labels and pinned from a JSON body or from the query, where they are given. */
cal_status cal_resource_annotate(json_t *document, const cal_fields *fields);
cal_status cal_resource_annotate_from_query(json_t *document, const cal_call *call, cal_error *err);

/* Adds the fields that are not stored, and returns the document. Do not update it afterwards. */
json_t *cal_resource_view(cal_api *api, const char *type, json_t *document);

/* Replies with the view, and with a Location for 201 and 202. */
void cal_resource_reply(cal_api *api, cal_call *call, const char *type, json_t *document,
                        unsigned status);

/* Replies with the page of `filter` that the query's limit and cursor ask for. */
cal_status cal_resource_reply_page(cal_api *api, cal_call *call, cal_record_filter filter,
                                   cal_error *err);

/* Holds back a reply that shows a record of `shown_type` (a literal) until a job ends, for as long
 * as ?wait= allows. */
void cal_call_await(cal_call *call, const char *shown_type, const char *job);
