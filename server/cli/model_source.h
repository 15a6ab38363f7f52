/* From MODEL on a command line to the files that are sent for it. */
#pragma once

#include "server/cli/local_files.h"
#include "server/cli/upload_stream.h"

/* An .onnx file, an archive, or a folder that holds .onnx files at any depth. */
typedef struct {
    const char *argument; /* as it was typed */
    char *path;
    cal_name_list names; /* a folder's files; empty for anything else */
} cal_model_source;

/* For a name on the hub, this fetches the model that `file_name` picks, and with `whole_folder`
 * also all else that a loader reads. Clear *out, which starts zeroed, after a failure too. */
cal_status cal_model_source_open(const char *argument, const char *file_name, bool whole_folder,
                                 cal_model_source *out, cal_error *err);
void cal_model_source_clear(cal_model_source *source);

/* Makes a lone .onnx file into a folder that holds it and its companions. */
cal_status cal_model_source_as_folder(cal_model_source *source, cal_error *err);

typedef struct {
    cal_upload_stream *upload; /* the model, its external data and its companions */
    /* An archive with the files that say how to prepare its data, or NULL if there are none. */
    cal_upload_stream *companions;
    const char *file_name; /* which model of an archive, or NULL */
} cal_model_streams;

/* `file_name` may be NULL. Clear *out, which starts zeroed, after a failure too. */
cal_status cal_model_streams_find(const cal_model_source *source, const char *file_name,
                                  cal_model_streams *out, cal_error *err);
void cal_model_streams_clear(cal_model_streams *files);
