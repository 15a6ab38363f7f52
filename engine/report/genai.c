#include "engine/report/genai.h"

#include "engine/base/json.h"
#include "engine/data/formats/companions.h"
#include "engine/graph/edit.h"
#include "engine/graph/index.h"

/* A prompt is read in pieces of this many tokens. Each piece attends only to the keys so far, which
 * halves that work, and its tensors stay in the processor's cache. */
enum { CHUNK_TOKENS = 256 };

static cal_status refuse(const char *why, cal_error *err)
{
    return cal_fail(
        err, CAL_INVALID, "unsupported_export",
        "the target genai takes a decoder with a cache, in the folder that optimum's "
        "export for text-generation-with-past or onnxruntime-genai's builder writes, but %s",
        why);
}

static const char *reason_of(const json_t *passes, const char *name)
{
    for (size_t i = 0; i < json_array_size(passes); i++)
        if (cal_equal(cal_json_string_at(json_array_get(passes, i), "name"), name))
            return cal_json_string_at(json_array_get(passes, i), "reason");
    return NULL;
}

/* The operator that reads this block's cache, if it is the only reader and can share its buffer. */
static const cal_node *attention_of(const cal_index *index, size_t block)
{
    CAL_AUTO char *name = cal_format("past_key_values.%zu.key", block);
    const cal_op *op = cal_value_sole_reader(cal_index_find(index, name));
    return op && cal_equal(op->node->op_type, "GroupQueryAttention") ? op->node : NULL;
}

static cal_status describe_decoder(const cal_model *model, const json_t *passes, json_t **out,
                                   cal_error *err)
{
    CAL_OWNED(cal_index) index = cal_index_create(model);
    size_t blocks = 0, count = 0;
    while (attention_of(index, blocks))
        blocks++;
    CAL_AUTO cal_port *ports = cal_model_inputs(model, &count);
    json_auto_t *inputs = json_pack("{s:s, s:s}", "past_key_names", "past_key_values.%d.key",
                                    "past_value_names", "past_key_values.%d.value");
    const cal_port *cache = NULL;
    CAL_EACH (port, ports, count) {
        if (cal_is_one_of(port->name, CAL_NAMES("input_ids", "attention_mask", "position_ids"))) {
            json_object_set_new(inputs, port->name, json_string(port->name));
            continue;
        }
        cache = cache ? cache : port;
        if (!cal_shape_equal(&cache->shape, &port->shape))
            return refuse("its other inputs are not all caches of one shape", err);
    }
    if (!json_object_get(inputs, "input_ids") || !json_object_get(inputs, "attention_mask"))
        return refuse("it lacks the input input_ids or attention_mask", err);
    if (!blocks || !cache || json_object_size(inputs) - 2 + 2 * blocks != count) {
        const char *why = reason_of(passes, "shared_cache");
        CAL_AUTO char *text = cal_format("the attention of its block %zu cannot share a buffer%s%s",
                                         blocks, why ? ": " : "", why ? why : "");
        return refuse(text, err);
    }
    const cal_node *first = attention_of(index, 0);
    json_int_t heads = cal_attr_int(first, "num_heads", 0), width = cache->shape.dims[3];
    *out =
        json_pack("{s:s, s:I, s:I, s:I, s:I, s:I, s:O, s:{s:s, s:s, s:s}, s:{s:[]}}", "filename",
                  "model.onnx", "num_hidden_layers", (json_int_t)blocks, "num_attention_heads",
                  heads, "num_key_value_heads", (json_int_t)cal_attr_int(first, "kv_num_heads", 0),
                  "head_size", width, "hidden_size", heads * width, "inputs", inputs, "outputs",
                  "logits", "logits", "present_key_names", "present.%d.key", "present_value_names",
                  "present.%d.value", "session_options", "provider_options");
    return CAL_OK;
}

/* Copies the first of these keys that has a value. */
static void copy_setting(json_t *to, const char *key, const json_t *from, const char *const *keys)
{
    for (; *keys && !json_object_get(to, key); keys++)
        if (!json_is_null(json_object_get(from, *keys)))
            json_object_set(to, key, json_object_get(from, *keys));
}

static json_int_t vocabulary_of(const cal_model *model)
{
    size_t count = 0;
    CAL_AUTO cal_port *outputs = cal_model_outputs(model, &count);
    CAL_EACH (port, outputs, count)
        if (cal_equal(port->name, "logits") && port->shape.rank == 3)
            return port->shape.dims[2];
    return -1;
}

/* `sources` are transformers' files. The generation's settings come before the model's. */
static cal_status compose(const cal_model *model, json_t *decoder, const json_t *sources[2],
                          json_t **out, cal_error *err)
{
    /* The library's type for any decoder. Its `gpt2` has another kind of cache. */
    json_auto_t *facts = json_pack("{s:s, s:O}", "type", "decoder", "decoder", decoder);
    json_auto_t *search = json_pack("{s:b}", "past_present_share_buffer", true);
    if (vocabulary_of(model) > 0)
        json_object_set_new(facts, "vocab_size", json_integer(vocabulary_of(model)));
    for (size_t i = 0; i < 2; i++) {
        for (const char *const *key =
                 CAL_NAMES("vocab_size", "bos_token_id", "eos_token_id", "pad_token_id");
             *key; key++)
            copy_setting(facts, *key, sources[i], CAL_NAMES(*key));
        copy_setting(facts, "context_length", sources[i],
                     CAL_NAMES("max_position_embeddings", "n_positions"));
    }
    for (const char *const *key =
             CAL_NAMES("do_sample", "temperature", "top_k", "top_p", "repetition_penalty");
         *key; key++)
        copy_setting(search, *key, sources[0], CAL_NAMES(*key));
    json_t *ends = json_object_get(facts, "eos_token_id");
    if (!ends || !json_object_get(facts, "context_length"))
        return refuse("no config.json beside it gives eos_token_id and max_position_embeddings",
                      err);
    if (!json_object_get(facts, "pad_token_id"))
        json_object_set(facts, "pad_token_id",
                        json_is_array(ends) ? json_array_get(ends, 0) : ends);
    json_object_set(search, "max_length", json_object_get(facts, "context_length"));
    *out = json_pack("{s:O, s:O}", "model", facts, "search", search);
    return CAL_OK;
}

/* Some models, such as Phi-3.5, choose all of a run's rotary angles by its last position. */
static bool reads_alike_in_pieces(const cal_model *model)
{
    CAL_OWNED(cal_index) index = cal_index_create(model);
    CAL_EACH (op, index->ops, index->op_count)
        if (cal_node_is(op->node, "If") ||
            (cal_node_is(op->node, "ReduceMax") && cal_equal(op->node->input[0], "position_ids")))
            return false;
    return true;
}

cal_status cal_genai_config(const cal_context *context, const cal_model *model,
                            const json_t *passes, json_t **out, cal_error *err)
{
    CAL_SCOPED(cal_companions)
    companions = {context->model_files, context->limits, .spill.folder = context->scratch};
    json_auto_t *decoder = NULL, *config = NULL, *generation = NULL, *settings = NULL;
    CAL_TRY(describe_decoder(model, passes, &decoder, err));
    CAL_TRY(cal_companions_load(&companions, "genai_config.json", &config, err));
    if (!config) {
        CAL_TRY(cal_companions_load(&companions, "generation_config.json", &generation, err));
        CAL_TRY(cal_companions_load(&companions, "config.json", &settings, err));
        CAL_TRY(compose(model, decoder, (const json_t *[]){generation, settings}, &config, err));
    }
    if (reads_alike_in_pieces(model))
        json_object_update_missing_new(json_object_get(config, "search"),
                                       json_pack("{s:i}", "chunk_size", CHUNK_TOKENS));
    *out = json_incref(config);
    return CAL_OK;
}
