#include "storage/records.h"

#include "engine/base/json.h"
#include "storage/database.h"

#include <time.h>

json_t *cal_timestamp(int64_t offset_seconds)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    now.tv_sec += offset_seconds;
    struct tm parts;
    char text[32];
    strftime(text, sizeof text, "%Y-%m-%dT%H:%M:%S", gmtime_r(&now.tv_sec, &parts));
    return json_sprintf("%s.%03ldZ", text, now.tv_nsec / 1000000);
}

void cal_record_insert(cal_store *store, const char *type, const char *parent, json_t *document)
{
    json_auto_t *now = cal_timestamp(0);
    json_object_set(document, "created_at", now);
    json_object_set(document, "updated_at", now);
    cal_sql(store,
            "INSERT INTO records (id, type, parent, document, checksum)"
            " VALUES (?1, ?2, ?3, ?4, checksum(?4))",
            "sssj", cal_json_string_at(document, "id"), type, parent, document);
}

void cal_record_update(cal_store *store, json_t *document)
{
    json_object_set_new(document, "updated_at", cal_timestamp(0));
    cal_sql(store, "UPDATE records SET document = ?1, checksum = checksum(?1) WHERE id = ?2", "js",
            document, cal_json_string_at(document, "id"));
}

void cal_record_delete(cal_store *store, const char *id)
{
    cal_sql(store, "DELETE FROM records WHERE id = ?", "s", id);
}

json_t *cal_record_find(cal_store *store, const char *type, const char *id)
{
    return cal_sql_row(store,
                       "SELECT verified(document, checksum) FROM records WHERE id = ? AND type = ?",
                       "ss", id, type);
}

bool cal_record_is_foreign(cal_store *store, const char *id, const char *creator)
{
    return cal_sql_row(store,
                       "SELECT 1 FROM records WHERE document ->> 'created_by' IS NOT ?2"
                       " AND id = (SELECT ifnull(parent, id) FROM records WHERE id = ?1)",
                       "ss", id, creator);
}

/* The terms that schema.c gives to each record that the filter matches. */
static json_t *terms_of(const cal_record_filter *filter)
{
    const char *scope = filter->parent ? filter->parent : filter->type;
    json_t *terms = json_array();
    const char *key;
    json_t *value;
    json_object_foreach (filter->fields, key, value) {
        const char *text = json_is_string(value) ? json_string_value(value)
                           : json_is_true(value) ? "1"
                                                 : "0";
        json_array_append_new(terms, json_sprintf("%s %s=%s", scope, key, text));
    }
    json_object_foreach (filter->labels, key, value)
        json_array_append_new(
            terms, json_is_null(value)
                       ? json_sprintf("%s label %s", scope, key)
                       : json_sprintf("%s label %s=%s", scope, key, json_string_value(value)));
    const char *kind = cal_json_string_at(filter->fields, "kind");
    const char *state = cal_json_string_at(filter->fields, "state");
    if (kind && state)
        json_array_insert_new(terms, 0, json_sprintf("job kind=%s state=%s", kind, state));
    if (filter->creator)
        json_array_append_new(terms, json_sprintf("%s created_by=%s", scope, filter->creator));
    if (!json_array_size(terms))
        json_array_append_new(terms, cal_json_text(scope));
    return terms;
}

/* Walks the records of the rarest term, and looks each up under the others. Counting stops at a
 * thousand, beyond which any term will soon fill a page. */
#define MATCHING_RECORDS                                                                           \
    "SELECT '[' || sequence || ',' || verified(document, checksum) || ']'"                         \
    " FROM terms AS walked CROSS JOIN records USING (sequence)"                                    \
    " WHERE term = (SELECT value FROM (SELECT key, value, (SELECT count(*) FROM ("                 \
    "     SELECT 1 FROM terms WHERE term = value LIMIT 1000)) AS total FROM json_each(?1))"        \
    "   ORDER BY total, key LIMIT 1)"                                                              \
    " AND NOT EXISTS (SELECT 1 FROM json_each(?1) WHERE NOT EXISTS ("                              \
    "   SELECT 1 FROM terms WHERE term = value AND sequence = walked.sequence))"

json_t *cal_records_list(cal_store *store, const cal_record_filter *filter, int64_t *next)
{
    const char *sql = filter->oldest_first
                          ? MATCHING_RECORDS " AND sequence > ?2 ORDER BY sequence LIMIT ?3"
                          : MATCHING_RECORDS " AND sequence < ?2 ORDER BY sequence DESC LIMIT ?3";
    int64_t cursor = filter->cursor || filter->oldest_first ? filter->cursor : INT64_MAX;
    int64_t limit = filter->limit ? CAL_MIN(filter->limit, INT32_MAX) : INT32_MAX;
    json_auto_t *terms = terms_of(filter);
    json_t *rows = cal_sql(store, sql, "jii", terms, cursor, next ? limit + 1 : limit);

    size_t count = CAL_MIN(json_array_size(rows), (size_t)limit);
    json_t *documents = cal_store_own(store, json_array());
    for (size_t i = 0; i < count; i++)
        json_array_append(documents, json_array_get(json_array_get(rows, i), 1));
    if (next) {
        const json_t *last = count < json_array_size(rows) ? json_array_get(rows, count - 1) : NULL;
        *next = json_integer_value(json_array_get(last, 0));
    }
    return documents;
}

/* Given `held IN (SELECT id FROM records)`, SQLite would walk all records for each fit. */
json_t *cal_records_with_dataset(cal_store *store, const char *calibration)
{
    return cal_sql_row(store,
                       "SELECT json_group_array(id) FROM ("
                       "  SELECT id FROM terms CROSS JOIN records USING (sequence)"
                       "  CROSS JOIN holds ON holder = id WHERE term = ? || ' kind=partial_fit'"
                       "  AND EXISTS (SELECT 1 FROM records AS stored WHERE stored.id = held)"
                       "  ORDER BY sequence)",
                       "s", calibration);
}

json_t *cal_store_totals(cal_store *store)
{
    return cal_sql_row(store, "SELECT json_group_object(name, total) FROM totals", "");
}

void cal_record_hold(cal_store *store, const char *holder, const char *held)
{
    if (held)
        cal_sql(store, "INSERT OR IGNORE INTO holds (holder, held) VALUES (?, ?)", "ss", holder,
                held);
}

void cal_record_release_all(cal_store *store, const char *holder)
{
    cal_sql(store, "DELETE FROM holds WHERE holder = ?", "s", holder);
}

json_t *cal_record_holders(cal_store *store, const char *id)
{
    return cal_sql(store,
                   "SELECT json_object('id', id, 'type', type, 'parent', parent)"
                   " FROM holds JOIN records ON id = holder WHERE held = ? ORDER BY sequence",
                   "s", id);
}

json_t *cal_records_expire(cal_store *store, const char *type, int64_t age_seconds)
{
    json_auto_t *cutoff = cal_timestamp(-age_seconds);
    return cal_sql(
        store,
        "WITH pinned_jobs AS (SELECT document FROM terms CROSS JOIN records USING (sequence)"
        "  WHERE term = 'job pinned=1' AND document ->> 'kind' = 'quantize')"
        "DELETE FROM records INDEXED BY records_by_age WHERE parent IS NULL AND type = ?"
        " AND json_extract(document, '$.updated_at') < ?"
        " AND NOT json_extract(document, '$.pinned')"
        " AND id NOT IN (SELECT held FROM holds) AND id NOT IN (SELECT job FROM queue)"
        " AND id NOT IN (SELECT ifnull(document ->> 'model', '') FROM pinned_jobs"
        "   UNION SELECT ifnull(document ->> 'calibration', '') FROM pinned_jobs)"
        " RETURNING json_quote(id)",
        "ss", type, json_string_value(cutoff));
}
