/* POST /v1/generations and its job, which makes a data set for each of an encoder's decoders. */
#include "api/handlers/handlers.h"
#include "api/handlers/jobs.h"
#include "api/records/uploads.h"
#include "engine/base/text.h"
#include "engine/data/feed/feed.h"

enum { MOST_DECODERS = 8, MOST_TOKENS = 4096 };

static void check_tokens(const cal_fields *fields, const char *key, bool is_prompt)
{
    json_t *list = NULL;
    bool valid = !cal_field_array(fields, key, &list) || !is_prompt || json_array_size(list);
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *token = json_array_get(list, i);
        valid &= json_is_integer(token) ? json_integer_value(token) >= 0
                                        : is_prompt && i && json_is_null(token);
    }
    if (!valid || json_array_size(list) > MOST_TOKENS)
        cal_field_fail(fields, key, "must be a list of at most %d token numbers%s", MOST_TOKENS,
                       is_prompt ? ", the first of which starts the decoder; any other may be null"
                                 : "");
}

#define SOURCE_FIELDS "encoder", "dataset", "fit"

/* The request names a model with its data, and so may its `partner`. */
static cal_status check_source(const cal_fields *fields, cal_error *err)
{
    const char *text;
    for (const char *const *key = CAL_NAMES("encoder", "dataset"); *key; key++) {
        cal_field_require(fields, *key);
        cal_field_string(fields, *key, &text);
    }
    CAL_TRY(err->status);
    const json_t *options = cal_field(fields, "fit");
    CAL_TRY(cal_fit_options_check(options, err));
    if (json_integer_value(json_object_get(options, "batch_size")) > 1)
        return cal_fail(err, CAL_INVALID, "invalid_field",
                        "fit.batch_size has no use here, since samples generate one by one");
    return CAL_OK;
}

static cal_status check_fields(const json_t *body, cal_error *err)
{
    cal_fields fields = cal_fields_open(
        body, "",
        CAL_NAMES(SOURCE_FIELDS, "decoders", "partner", "prompt", "end_tokens", "max_tokens"), err);
    cal_fields partner = cal_fields_enter(&fields, "partner", CAL_NAMES(SOURCE_FIELDS));
    json_t *decoders;
    int64_t number;
    cal_field_require(&fields, "decoders");
    if (cal_field_strings(&fields, "decoders", &decoders) &&
        (!json_array_size(decoders) || json_array_size(decoders) > MOST_DECODERS))
        cal_field_fail(&fields, "decoders", "must name from 1 to %d models", MOST_DECODERS);
    check_tokens(&fields, "prompt", true);
    check_tokens(&fields, "end_tokens", false);
    cal_field_integer(&fields, "max_tokens", 2, MOST_TOKENS, &number);
    bool generates = cal_field(&fields, "prompt");
    if (!generates && (cal_field(&fields, "end_tokens") || cal_field(&fields, "max_tokens")))
        cal_field_fail(&fields, "prompt", "is needed for end_tokens and max_tokens to have a use");
    if (generates && partner.object)
        cal_field_fail(&fields, "partner", "cannot go with a prompt");
    CAL_TRY(check_source(&fields, err));
    return partner.object ? check_source(&partner, err) : CAL_OK;
}

/* `used` gets the id. */
static cal_status find_model(cal_api *api, json_t *id, json_t *used, json_t **upload,
                             cal_error *err)
{
    json_t *model;
    CAL_TRY(cal_resource_find(api, "model", json_string_value(id), &model, err));
    json_array_append(used, id);
    *upload = cal_model_for_task(api, model, true);
    return CAL_OK;
}

static cal_status describe_source(cal_api *api, const json_t *source, json_t *used, json_t **out,
                                  cal_error *err)
{
    json_t *model, *dataset;
    CAL_TRY(find_model(api, json_object_get(source, "encoder"), used, &model, err));
    CAL_TRY(
        cal_resource_find(api, "dataset", cal_json_string_at(source, "dataset"), &dataset, err));
    json_array_append(used, json_object_get(source, "dataset"));
    *out = cal_store_own(api->store, json_pack("{s:O, s:s?, s:O?}", "model", model, "dataset",
                                               cal_dataset_path(api, cal_id_of(dataset)), "options",
                                               json_object_get(source, "fit")));
    return CAL_OK;
}

/* The transaction owns *out. `used` gets the id of each model and data set that the task reads. */
static cal_status describe_task(cal_api *api, const json_t *request, json_t *used, json_t **out,
                                cal_error *err)
{
    const json_t *ids = json_object_get(request, "decoders");
    const json_t *partner = json_object_get(request, "partner");
    json_t *task, *decoders = cal_store_own(api->store, json_array()), *second = NULL;
    CAL_TRY(describe_source(api, request, used, &task, err));
    for (size_t i = 0; i < json_array_size(ids); i++) {
        json_t *upload;
        CAL_TRY(find_model(api, json_array_get(ids, i), used, &upload, err));
        json_array_append(decoders, upload);
    }
    if (json_is_object(partner))
        CAL_TRY(describe_source(api, partner, used, &second, err));
    json_object_update_new(task, json_pack("{s:s, s:O, s:O*, s:O?, s:O?, s:O?}", "kind", "generate",
                                           "decoders", decoders, "partner", second, "prompt",
                                           json_object_get(request, "prompt"), "end_tokens",
                                           json_object_get(request, "end_tokens"), "max_tokens",
                                           json_object_get(request, "max_tokens")));
    *out = task;
    return CAL_OK;
}

cal_status cal_handle_generate(cal_api *api, cal_call *call, cal_error *err)
{
    json_t *body = call->body, *task;
    json_auto_t *used = json_array();
    CAL_TRY(check_fields(body, err));
    CAL_TRY(describe_task(api, body, used, &task, err));

    cal_job job;
    CAL_TRY(cal_job_for_call(api, call, "generation", &job, err));
    json_t *step = json_pack("{s:s}", "do", "generate");
    json_object_update_missing(step, body);
    cal_job_add_step(&job, step);
    for (size_t i = 0; i < json_array_size(json_object_get(body, "decoders")); i++)
        cal_job_add_step(&job, json_pack("{s:s, s:s, s:s*, s:o}", "do", "upload", "type", "dataset",
                                         "creator", call->own_only ? call->caller : NULL, "role",
                                         json_sprintf("runs-%zu", i)));
    json_object_set_new(job.plan, "made", json_pack("{s:[]}", "datasets"));
    cal_job_submit(&job);
    for (size_t i = 0; i < json_array_size(used); i++)
        cal_record_hold(api->store, job.id, json_string_value(json_array_get(used, i)));
    cal_job_reply(&job, call);
    return CAL_OK;
}

cal_status cal_begin_generate_step(cal_job *job, cal_error *err)
{
    json_auto_t *used = json_array();
    return describe_task(job->api, job->step, used, &job->task, err);
}

cal_status cal_finish_generate_step(cal_job *job, const cal_outcome *outcome, cal_error *err)
{
    if (json_object_set(job->document, "result", json_object_get(outcome->result, "generation")))
        return cal_fail(err, CAL_INTERNAL, "internal_error", "the worker gave no generation");
    CAL_EACH (output, outcome->outputs, outcome->output_count)
        cal_file_put(job->api->store, job->id, output->role, &output->file);
    return CAL_OK;
}
