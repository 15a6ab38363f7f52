/* Sends a daemon those of DATA's files that a model reads, and no others.
 *
 * The choice is the engine's own: the data is opened here first, as the fit will open it there. */
#pragma once

#include "server/cli/connection.h"
#include "server/cli/data_files.h"

typedef struct {
    const cal_remote_model *model;
    const json_t *options; /* fit options */
    bool inherited;        /* they were given for other data; see cal_feed_request */
    const char *labels;    /* or NULL */
    bool shares_data;      /* other models take their samples from the same files */
} cal_data_reader;

/* *id is borrowed from `files`. The same choice of files is sent only once. */
cal_status cal_data_upload(const cal_connection *connection, cal_data_files *files,
                           const cal_data_reader *reader, json_t **id, cal_error *err);

/* Puts the same data set at `path` instead. For the tenant of a workspace, in its `folder`. */
cal_status cal_data_save(const char *folder, cal_data_files *files, const cal_data_reader *reader,
                         const char *path, cal_error *err);

/* Once every reader has been served, this warns of the files that none took. It fails for one that
 * was named on the command line and is unlike all that were taken. */
cal_status cal_data_account(const cal_data_files *files, cal_error *err);
