/* Answers remembered for retried requests. Saved in the transaction that did the work, so that
 * there is never one without the other. */
#pragma once

#include "storage/store.h"

void cal_replies_save(cal_store *store, const char *key, const json_t *reply);
json_t *cal_replies_find(cal_store *store, const char *key); /* NULL when absent */
void cal_replies_expire(cal_store *store, int64_t age_seconds);
