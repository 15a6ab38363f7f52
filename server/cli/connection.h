/* The daemon that a command works with, and the models and jobs that it has there. */
#pragma once

#include "server/cli/http.h"
#include "server/cli/model_source.h"
#include "server/cli/private_daemon.h"

typedef struct {
    const char *url, *token_path, *ca_file; /* from the flags; without `url` it is a private one */
    char *token;
    cal_private_daemon daemon;
    cal_http *http;
} cal_connection;

// clang-format off
#define CAL_CONNECTION_FLAGS(connection)                                                           \
    {"url", .value = &(connection).url}, {"token-file", .value = &(connection).token_path},        \
    {"ca-file", .value = &(connection).ca_file}
// clang-format on

#define CAL_CONNECTION_HELP                                                                        \
    "      --url URL           use this daemon (default: a private one for this run)\n"            \
    "      --token-file FILE   its bearer token (default: $CALIBD_TOKEN)\n"                        \
    "      --ca-file FILE      the authority that signed its certificate\n"

/* Checks the flags and reads the files that they name. */
cal_status cal_connection_prepare(cal_connection *connection, cal_error *err);
cal_status cal_connection_open(cal_connection *connection, cal_error *err);
void cal_connection_clear(cal_connection *connection);
bool cal_connection_is_private(const cal_connection *connection);

typedef struct {
    cal_model_streams files;
    json_t *document; /* the daemon's, once it is uploaded */
} cal_remote_model;

cal_status cal_remote_model_upload(const cal_connection *connection, cal_remote_model *model,
                                   cal_error *err);
void cal_remote_model_clear(cal_remote_model *model);

/* Posts a job and shows its progress until it has succeeded. An interrupt cancels it. The caller
 * owns *job, its last document, after a failure too. */
cal_status cal_remote_job_run(const cal_connection *connection, const char *path,
                              const json_t *body, json_t **job, cal_error *err);

/* Writes a quantize job's model, whole or not at all. One that is too large for one file gets a
 * second, whose path is the first's followed by `data_suffix`. */
cal_status cal_remote_job_save(const cal_connection *connection, const json_t *job,
                               const char *path, const char *data_suffix, cal_error *err);
