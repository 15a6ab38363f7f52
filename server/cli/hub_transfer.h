/* Requests to the Hugging Face hub, or to the mirror that HF_ENDPOINT names.
 *
 * Redirects are followed, but libcurl sends the token only to the host, port and scheme of the
 * first request, and that is always the endpoint's. A failure that may pass is CAL_BUSY. */
#pragma once

#include "engine/base/memory.h"

typedef struct cal_hub cal_hub;

/* The value of the first of these variables that is set and not empty, or NULL. */
const char *cal_hub_variable(const char *const *names);
bool cal_hub_switch(const char *const *names); /* whether that value means yes */

/* `token` may be NULL. `repository` is borrowed, for messages. */
cal_status cal_hub_open(const char *repository, const char *token, cal_hub **out, cal_error *err);
void cal_hub_free(cal_hub *hub);
CAL_OWNED_TYPE(cal_hub)

/* Escapes text for a route, with or without its slashes. The caller frees it. */
char *cal_hub_escape(const char *text, bool keep_slashes);

/* A list that comes in pages is joined. The caller owns *out, after a failure too. */
cal_status cal_hub_get(cal_hub *hub, const char *route, json_t **out, cal_error *err);

/* Appends to the file what it lacks of `size_bytes`, going on after a broken connection. */
cal_status cal_hub_download(cal_hub *hub, const char *route, const char *path, uint64_t size_bytes,
                            cal_error *err);
