/* Opens a model as it was uploaded: a bare ONNX file, or an archive that holds one or several. */
#pragma once

#include "engine/base/digest.h"
#include "engine/graph/model.h"

typedef struct {
    cal_model *model;
    char *path;        /* of the .onnx file */
    char *file_name;   /* its name in the archive, or NULL */
    char *config;      /* the path of the archive's config.json, or NULL */
    size_t size_bytes; /* with its external data */
} cal_upload;

/* `source` has `path`, and may have `file_name`, or `data` for the external weights of a model that
 * calibd wrote. An archive is expanded into a new folder under `scratch`. Clear *out on failure
 * too. */
cal_status cal_upload_read(const json_t *source, const char *scratch, const cal_limits *limits,
                           cal_upload *out, cal_error *err);
void cal_upload_clear(cal_upload *upload);

/* The runtime has next to no kernels for bfloat16, so such a model runs as its float32 twin. */
cal_status cal_upload_make_runnable(cal_upload *upload, cal_error *err);

/* Both of those steps. */
cal_status cal_upload_open(const json_t *source, const char *scratch, const cal_limits *limits,
                           cal_upload *out, cal_error *err);

/* Of the model and its external data, however they were packed. `source.sha256` may spare a read.
 */
cal_status cal_upload_digest(const cal_upload *upload, const json_t *source, cal_digest *out,
                             cal_error *err);
