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

static bool reads_text(const cal_run_model *model)
{
    return cal_run_model_has_port(model, "inputs", "input_ids");
}

/* How many of the model's inputs are named like one of the "inputs" or "outputs" of `other`. */
static size_t count_shared(const cal_run_model *model, const cal_run_model *other, const char *list)
{
    const json_t *inputs = json_object_get(model->remote.document, "inputs");
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(inputs); i++) {
        const char *name = cal_json_string_at(json_array_get(inputs, i), "name");
        /* An output that is named like an input of its own model is a state, and no link. */
        bool is_state =
            name && cal_equal(list, "outputs") && cal_run_model_has_port(other, "inputs", name);
        count += name && !is_state && cal_run_model_has_port(other, list, name);
    }
    return count;
}

typedef struct {
    cal_run_model *first, *partner; /* both NULL for a model that reads DATA itself */
} sources;

/* One that is being fed, and so still lacks its `fit`, would close a circle. */
static bool can_serve(const cal_run_model *model)
{
    return !cal_run_model_refusal(model) && (model->fit || !model->is_fed);
}

static sources find_sources(const cal_quantization *run, const cal_run_model *model)
{
    sources linked = {0}, towers = {0};
    CAL_EACH (other, run->models, run->count) {
        if (!can_serve(other))
            continue;
        size_t own = count_shared(other, other, "inputs");
        if (count_shared(model, other, "outputs"))
            *(linked.first ? &linked.partner : &linked.first) = other;
        else if (count_shared(model, other, "inputs") == own &&
                 own < count_shared(model, model, "inputs"))
            *(reads_text(other) ? &towers.first : &towers.partner) = other;
    }
    return linked.first || !towers.first || !towers.partner ? linked : towers;
}

/* Where some models read text and others do not, each is spared the options for the other kind. */
static json_t *options_for(const cal_quantization *run, const cal_run_model *model)
{
    json_t *options = json_copy(run->fit);
    CAL_EACH (other, run->models, run->count) {
        if (is_decoder(other) || reads_text(other) == reads_text(model) ||
            find_sources(run, other).first)
            continue;
        const char *const *spared = reads_text(model) ? CAL_NAMES("preprocess", "sound")
                                                      : CAL_NAMES("text", "columns", "csv");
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

/* The fields by which a generation names a model and its samples. The caller owns them. */
static json_t *describe_source(const cal_run_model *source)
{
    json_t *options = json_copy(source->fit);
    json_object_del(options, "batch_size");
    json_object_del(options, "dataset");
    return json_pack("{sO? sO? so}", "encoder", json_object_get(source->remote.document, "id"),
                     "dataset", json_object_get(source->fit, "dataset"), "fit", options);
}

/* `body` may hold a prompt or a partner. */
static cal_status generate(const cal_quantization *run, const cal_run_model *source,
                           cal_run_model *const *takers, size_t count, json_t *body, cal_error *err)
{
    json_t *ids = json_array();
    CAL_EACH (taker, takers, count)
        json_array_append(ids, json_object_get((*taker)->remote.document, "id"));
    json_object_set_new(body, "decoders", ids);
    json_object_update_new(body, describe_source(source));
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
    sources from = find_sources(run, model);
    if (!from.first)
        return cal_run_model_blame(model, feed_from_files(run, model, err), err);
    json_auto_t *body = json_object();
    CAL_TRY(feed(run, from.first, err));
    if (from.partner) {
        CAL_TRY(feed(run, from.partner, err));
        json_object_set_new(body, "partner", describe_source(from.partner));
    }
    return cal_run_model_blame(model, generate(run, from.first, &model, 1, body, err), err);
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
