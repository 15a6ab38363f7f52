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

static cal_status check_fields(const json_t *body, cal_error *err)
{
    cal_fields fields = cal_fields_open(
        body, "",
        CAL_NAMES("encoder", "decoders", "dataset", "fit", "prompt", "end_tokens", "max_tokens"),
        err);
    const char *text;
    json_t *decoders;
    int64_t number;
    for (const char *const *key = CAL_NAMES("encoder", "decoders", "dataset"); *key; key++)
        cal_field_require(&fields, *key);
    cal_field_string(&fields, "encoder", &text);
    cal_field_string(&fields, "dataset", &text);
    if (cal_field_strings(&fields, "decoders", &decoders) &&
        (!json_array_size(decoders) || json_array_size(decoders) > MOST_DECODERS))
        cal_field_fail(&fields, "decoders", "must name from 1 to %d models", MOST_DECODERS);
    check_tokens(&fields, "prompt", true);
    check_tokens(&fields, "end_tokens", false);
    cal_field_integer(&fields, "max_tokens", 2, MOST_TOKENS, &number);
    if (!cal_field(&fields, "prompt") &&
        (cal_field(&fields, "end_tokens") || cal_field(&fields, "max_tokens")))
        cal_field_fail(&fields, "prompt", "is needed for end_tokens and max_tokens to have a use");
    CAL_TRY(err->status);
    const json_t *options = cal_field(&fields, "fit");
    CAL_TRY(cal_fit_options_check(options, err));
    if (json_integer_value(json_object_get(options, "batch_size")) > 1)
        return cal_fail(err, CAL_INVALID, "invalid_field",
                        "fit.batch_size has no use here, since samples generate one by one");
    return CAL_OK;
}

/* The encoder and then the decoders, as tasks name them. The transaction owns the list. */
static cal_status find_models(cal_api *api, const json_t *request, json_t **ids, json_t **uploads,
                              cal_error *err)
{
    *ids = cal_store_own(api->store, json_pack("[O]", json_object_get(request, "encoder")));
    *uploads = cal_store_own(api->store, json_array());
    json_array_extend(*ids, json_object_get(request, "decoders"));
    for (size_t i = 0; i < json_array_size(*ids); i++) {
        json_t *model;
        CAL_TRY(cal_resource_find(api, "model", json_string_value(json_array_get(*ids, i)), &model,
                                  err));
        json_array_append(*uploads, cal_model_for_task(api, model, true));
    }
    return CAL_OK;
}

cal_status cal_handle_generate(cal_api *api, cal_call *call, cal_error *err)
{
    json_t *body = call->body;
    json_t *dataset, *ids, *uploads;
    CAL_TRY(check_fields(body, err));
    CAL_TRY(find_models(api, body, &ids, &uploads, err));
    CAL_TRY(cal_resource_find(api, "dataset", cal_json_string_at(body, "dataset"), &dataset, err));

    cal_job job;
    CAL_TRY(cal_job_for_call(api, call, "generation", &job, err));
    json_t *step = json_pack("{s:s}", "do", "generate");
    json_object_update_missing(step, body);
    cal_job_add_step(&job, step);
    for (size_t i = 1; i < json_array_size(ids); i++)
        cal_job_add_step(&job, json_pack("{s:s, s:s, s:s*, s:o}", "do", "upload", "type", "dataset",
                                         "creator", call->own_only ? call->caller : NULL, "role",
                                         json_sprintf("runs-%zu", i - 1)));
    json_object_set_new(job.plan, "made", json_pack("{s:[]}", "datasets"));
    cal_job_submit(&job);
    for (size_t i = 0; i < json_array_size(ids); i++)
        cal_record_hold(api->store, job.id, json_string_value(json_array_get(ids, i)));
    cal_record_hold(api->store, job.id, cal_id_of(dataset));
    cal_job_reply(&job, call);
    return CAL_OK;
}

cal_status cal_begin_generate_step(cal_job *job, cal_error *err)
{
    const json_t *step = job->step;
    json_t *ids, *uploads;
    CAL_TRY(find_models(job->api, step, &ids, &uploads, err));
    job->task = cal_store_own(
        job->api->store,
        json_pack("{s:s, s:O, s:O, s:s?, s:O?, s:O?, s:O?, s:O?}", "kind", "generate", "model",
                  json_array_get(uploads, 0), "decoders", uploads, "dataset",
                  cal_dataset_path(job->api, cal_json_string_at(step, "dataset")), "options",
                  json_object_get(step, "fit"), "prompt", json_object_get(step, "prompt"),
                  "end_tokens", json_object_get(step, "end_tokens"), "max_tokens",
                  json_object_get(step, "max_tokens")));
    json_array_remove(uploads, 0);
    return CAL_OK;
}

cal_status cal_finish_generate_step(cal_job *job, const cal_outcome *outcome, cal_error *err)
{
    if (json_object_set(job->document, "result", json_object_get(outcome->result, "generation")))
        return cal_fail(err, CAL_INTERNAL, "internal_error", "the worker gave no generation");
    CAL_EACH (output, outcome->outputs, outcome->output_count)
        cal_file_put(job->api->store, job->id, output->role, &output->file);
    return CAL_OK;
}
