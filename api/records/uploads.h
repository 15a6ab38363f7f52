/* Storing models and data sets, for their own routes and for POST /v1/quantize. */
#pragma once

#include "api/records/resource.h"

typedef struct {
    const char *type; /* "model" or "dataset", which is also the task's kind */
    cal_file file;
    const char *file_name; /* of a model within an archive, or NULL */
    const char *creator;   /* a token that is limited to what it made, and so shares no record */
} cal_upload_source;

/* It follows from the content, so the same upload always finds the same record. */
cal_id cal_upload_id(const cal_upload_source *source);

json_t *cal_upload_task(const cal_upload_source *source); /* the caller owns it */

/* Completes a document from cal_resource_new() with what the task found, and inserts it. */
void cal_upload_insert(cal_api *api, json_t *document, const cal_upload_source *source,
                       const cal_outcome *outcome);

/* A stored model as tasks name it: an "upload" of engine/tasks/README.md. The transaction owns it.
 * A task that is not given the path is not held up by verifying that file, nor by damage to it. An
 * archive's is always given, since reading data may need the tokenizer in it. */
json_t *cal_model_for_task(cal_api *api, const json_t *model, bool with_path);

/* NULL when the id is NULL or the data set is gone. */
const char *cal_dataset_path(cal_api *api, const char *id);
