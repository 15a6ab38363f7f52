#include "server/cli/feeding.h"

#include "engine/base/json.h"
#include "engine/base/text.h"
#include "server/cli/model_settings.h"

static bool is_decoder(const cal_run_model *model)
{
    return !cal_run_model_refusal(model) && cal_run_model_has_port(model, "outputs", "*logits*") &&
           (cal_run_model_has_port(model, "inputs", "*encoder_hidden_states*") ||
            cal_run_model_has_port(model, "inputs", "*.encoder.*"));
}

static cal_run_model *find_encoder(const cal_quantization *run)
{
    CAL_EACH (model, run->models, run->count)
        if (!cal_run_model_refusal(model) && !is_decoder(model) &&
            cal_run_model_has_port(model, "outputs", "*last_hidden_state*"))
            return model;
    return NULL;
}

/* A name that `source` also takes is a state that it carries, and no link between the two. */
static bool gives_input(const cal_run_model *source, const cal_run_model *model)
{
    const json_t *inputs = json_object_get(model->remote.document, "inputs");
    for (size_t i = 0; i < json_array_size(inputs); i++) {
        const char *name = cal_json_string_at(json_array_get(inputs, i), "name");
        if (name && cal_run_model_has_port(source, "outputs", name) &&
            !cal_run_model_has_port(source, "inputs", name))
            return true;
    }
    return false;
}

/* One that is being fed, and so still lacks its `fit`, would close a circle. */
static cal_run_model *find_source(const cal_quantization *run, const cal_run_model *model)
{
    CAL_EACH (other, run->models, run->count)
        if (!cal_run_model_refusal(other) && (other->fit || !other->is_fed) &&
            gives_input(other, model))
            return other;
    return NULL;
}

/* Where some models read text and others do not, each is spared the options for the other kind. */
static json_t *options_for(const cal_quantization *run, const cal_run_model *model)
{
    bool reads_text = cal_run_model_has_port(model, "inputs", "input_ids");
    json_t *options = json_copy(run->fit);
    CAL_EACH (other, run->models, run->count) {
        if (is_decoder(other) ||
            cal_run_model_has_port(other, "inputs", "input_ids") == reads_text ||
            find_source(run, other))
            continue;
        const char *const *spared =
            reads_text ? CAL_NAMES("preprocess", "sound") : CAL_NAMES("text", "columns", "csv");
        for (; *spared; spared++)
            json_object_del(options, *spared);
    }
    return options;
}

static cal_status feed_from_files(cal_quantization *run, cal_run_model *model, cal_error *err)
{
    json_t *id = NULL;
    model->fit = options_for(run, model);
    cal_data_reader reader = {&model->remote, model->fit, .shares_data = run->count > 1};
    CAL_TRY(cal_data_upload(&run->connection, &run->data, &reader, &id, err));
    json_object_set(model->fit, "dataset", id);
    return CAL_OK;
}

/* `body` may hold a prompt. */
static cal_status generate(const cal_quantization *run, const cal_run_model *source,
                           cal_run_model *const *takers, size_t count, json_t *body, cal_error *err)
{
    json_t *ids = json_array(), *options = json_copy(source->fit);
    CAL_EACH (taker, takers, count)
        json_array_append(ids, json_object_get((*taker)->remote.document, "id"));
    json_object_del(options, "batch_size");
    json_object_del(options, "dataset");
    json_object_update_new(
        body, json_pack("{sO? so sO? so}", "encoder",
                        json_object_get(source->remote.document, "id"), "decoders", ids, "dataset",
                        json_object_get(source->fit, "dataset"), "fit", options));
    json_auto_t *job = NULL;
    CAL_TRY(cal_remote_job_run(&run->connection, "/v1/generations", body, &job, err));
    const json_t *result = json_object_get(job, "result");
    for (size_t i = 0; i < count; i++) {
        takers[i]->is_fed = true;
        takers[i]->fit = json_copy(json_object_get(result, "fit"));
        json_object_set(takers[i]->fit, "dataset",
                        json_array_get(json_object_get(result, "datasets"), i));
    }
    return CAL_OK;
}

static cal_status feed(cal_quantization *run, cal_run_model *model, cal_error *err)
{
    if (model->is_fed || cal_run_model_refusal(model))
        return CAL_OK;
    model->is_fed = true;
    cal_run_model *source = find_source(run, model);
    if (!source)
        return cal_run_model_blame(model, feed_from_files(run, model, err), err);
    CAL_TRY(feed(run, source, err));
    json_auto_t *body = json_object();
    return cal_run_model_blame(model, generate(run, source, &model, 1, body, err), err);
}

static cal_status feed_decoders(cal_quantization *run, cal_error *err)
{
    cal_run_model *encoder = find_encoder(run);
    CAL_AUTO cal_run_model **decoders = NULL;
    size_t count = 0;
    CAL_EACH (model, run->models, run->count)
        if (is_decoder(model))
            CAL_PUSH(decoders, count, model);
    if (!encoder || !count)
        return CAL_OK;
    json_auto_t *body = json_object();
    CAL_TRY(cal_model_settings_prompt(run->source.path, encoder->name, body, err));
    CAL_TRY(feed(run, encoder, err));
    return generate(run, encoder, decoders, count, body, err);
}

cal_status cal_feed_models(cal_quantization *run, cal_error *err)
{
    CAL_TRY(feed_decoders(run, err));
    CAL_EACH (model, run->models, run->count)
        CAL_TRY(feed(run, model, err));
    return CAL_OK;
}
