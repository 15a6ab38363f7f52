/* Blocking calls to a daemon, over one libcurl connection. An error answer comes back as the
 * daemon's own code and detail. A transfer stops early when the user interrupts it. */
#pragma once

#include "server/cli/upload_stream.h"

typedef struct cal_http cal_http;

typedef struct {
    const char *url;
    const char *token;   /* may be NULL */
    const char *ca_file; /* NULL for the system's authorities */
    bool may_restart;    /* a GET then outlasts half a minute without the daemon */
} cal_http_target;

cal_status cal_http_open(const cal_http_target *target, cal_http **out, cal_error *err);
void cal_http_free(cal_http *http);
CAL_OWNED_TYPE(cal_http)

/* `route`, with the parameter unless its value is NULL. The caller frees it. */
char *cal_http_path(const char *route, const char *parameter, const char *value);

/* The caller owns each answer. */
cal_status cal_http_get(cal_http *http, const char *path, json_t **out, cal_error *err);
cal_status cal_http_download(cal_http *http, const char *path, const char *file, cal_error *err);

/* Once begun, it outlasts an interrupt, so that the caller learns of any job that it must cancel.
 */
cal_status cal_http_post_json(cal_http *http, const char *path, const json_t *body, json_t **out,
                              cal_error *err);

/* A POST with no body that is still sent after an interrupt, and gives up within seconds. */
cal_status cal_http_notify(cal_http *http, const char *path, cal_error *err);

cal_status cal_http_upload(cal_http *http, const char *path, cal_upload_stream *stream,
                           json_t **out, cal_error *err);

/* Turns a problem document into *err. */
cal_status cal_fail_problem(const json_t *problem, cal_error *err);
