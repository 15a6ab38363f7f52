/* Records are JSON documents with an `id`, of a type such as "model". They can hold one another
 * against deletion. store.h gives the rules for transactions and ownership. */
#pragma once

#include "storage/store.h"

typedef struct {
    const char *type;
    const char *parent; /* NULL for top-level records */
    json_t *fields; /* {field: text or boolean} among those that schema.c makes terms of, or NULL */
    json_t *labels; /* {key: value, or null for any}, or NULL */
    const char *creator; /* the only `created_by` to show, or NULL */
    bool oldest_first;
    int64_t cursor; /* 0, or a `next` from the page before */
    int64_t limit;  /* 0 for all */
} cal_record_filter;

/* Sets created_at and updated_at. Deleting `parent`, if there is one, deletes this record too. */
void cal_record_insert(cal_store *store, const char *type, const char *parent, json_t *document);
void cal_record_update(cal_store *store, json_t *document); /* sets updated_at */
void cal_record_delete(cal_store *store, const char *id);
json_t *cal_record_find(cal_store *store, const char *type, const char *id); /* NULL if absent */

/* Whether there is such a record, and it or its parent was not `created_by` this name. */
bool cal_record_is_foreign(cal_store *store, const char *id, const char *creator);

/* An array of documents. `next`, unless NULL, gets the following page's cursor, or 0. */
json_t *cal_records_list(cal_store *store, const cal_record_filter *filter, int64_t *next);

/* The ids of a calibration's fits whose data sets are stored, oldest first. */
json_t *cal_records_with_dataset(cal_store *store, const char *calibration);

/* {type: the number of its records}, and under "bytes" the size of all files. */
json_t *cal_store_totals(cal_store *store);

void cal_record_hold(cal_store *store, const char *holder, const char *held); /* held may be NULL */
void cal_record_release_all(cal_store *store, const char *holder);
json_t *cal_record_holders(cal_store *store, const char *id); /* [{id, type, parent}] */

/* Deletes the records of a type that are not pinned, held or queued, and have not been updated for
 * this long. A pinned quantize job keeps its float model and its calibration, which evaluating it
 * needs. Returns the ids of the deleted. */
json_t *cal_records_expire(cal_store *store, const char *type, int64_t age_seconds);

/* The time, `offset_seconds` from now, as RFC 3339 text that sorts in order. The caller owns it. */
json_t *cal_timestamp(int64_t offset_seconds);
