#include "engine/data/decoders/text_settings.h"

#include "engine/base/json.h"
#include "engine/base/text.h"
#include "engine/data/text/overrides.h"

#include <string.h>
#include <strings.h>

enum {
    DEFAULT_LENGTH = 512,
    DEFAULT_JOINED_LENGTH = 256,
    /* Attention's memory grows with the square of the length, so a longer one has to be asked for.
     */
    MOST_STATED_LENGTH = 2048,
};

/* What the model's files say of text. Each document may be NULL. */
typedef struct {
    cal_tokenizer *tokenizer;
    json_t *padding, *truncation; /* those parts of tokenizer.json */
    json_t *tokenizer_config, *model;
    json_t *sentence_config, *prompts; /* sentence-transformers' two files */
    bool
        as_version_0_1; /* which applied tokenizer.json as it is, and padded and cut on the right */
} files;

static void files_clear(void *value)
{
    files *all = value;
    cal_tokenizer_free(all->tokenizer);
    json_t *documents[] = {all->padding, all->truncation,      all->tokenizer_config,
                           all->model,   all->sentence_config, all->prompts};
    CAL_EACH (document, documents, CAL_COUNT(documents))
        json_decref(*document);
}

/* Older folders name their special tokens in a file of their own, which then has the last word. */
static cal_status add_special_tokens(cal_companions *companions, json_t **config, cal_error *err)
{
    if (json_object_get(*config, "added_tokens_decoder"))
        return CAL_OK;
    json_auto_t *special = NULL;
    CAL_TRY(cal_companions_load(companions, "special_tokens_map.json", &special, err));
    *config = *config ? *config : json_object();
    json_object_update(*config, special);
    return CAL_OK;
}

static cal_status files_load(cal_companions *companions, void *value, cal_error *err)
{
    files *all = value;
    json_auto_t *steps = NULL;
    CAL_TRY(cal_companions_load(companions, "tokenizer.json", &steps, err));
    if (!steps)
        return CAL_OK;
    CAL_TRY(cal_companions_load(companions, "tokenizer_config.json", &all->tokenizer_config, err));
    CAL_TRY(cal_companions_load(companions, "config.json", &all->model, err));
    all->truncation = json_incref(json_object_get(steps, "truncation"));
    all->as_version_0_1 = companions->model && companions->model->as_version_0_1;
    if (all->as_version_0_1)
        return cal_tokenizer_create(steps, &all->tokenizer, err);
    CAL_TRY(add_special_tokens(companions, &all->tokenizer_config, err));
    CAL_TRY(
        cal_companions_load(companions, "sentence_bert_config.json", &all->sentence_config, err));
    CAL_TRY(
        cal_companions_load(companions, "config_sentence_transformers.json", &all->prompts, err));
    all->padding = json_incref(json_object_get(steps, "padding"));
    cal_tokenizer_override(steps, all->tokenizer_config);
    if (json_is_true(json_object_get(all->sentence_config, "do_lower_case")))
        cal_tokenizer_lower_case(steps);
    return cal_tokenizer_create(steps, &all->tokenizer, err);
}

static bool is_sentence_model(const files *all)
{
    return all->sentence_config || all->prompts;
}

/* Whether the output may hold a score for each token of the vocabulary. */
static bool scores_tokens(const cal_port *output, const json_t *config)
{
    int rank = output->shape.rank;
    int64_t width = rank > 0 ? output->shape.dims[rank - 1] : -1;
    json_int_t vocabulary = json_integer_value(json_object_get(config, "vocab_size"));
    if (rank == 2) /* the last token's scores, or else a classifier's */
        return vocabulary > 0 && width >= vocabulary;
    if (strstr(output->name, "logits"))
        return true;
    return !strstr(output->name, "present") && !strstr(output->name, "hidden") &&
           !strstr(output->name, "embed") && (width < 0 || width >= vocabulary);
}

/* A decoder that embeds or classifies whole texts has the same cache and class as one that
 * generates, so only its outputs tell them apart. */
static bool generates_text(const cal_binding *binding, const files *all)
{
    const char *kind =
        json_string_value(json_array_get(json_object_get(all->model, "architectures"), 0));
    bool is_decoder =
        binding->has_past || (kind && (strstr(kind, "ForCausalLM") || strstr(kind, "LMHeadModel")));
    bool scores = binding->output_count == 0 || all->as_version_0_1;
    CAL_EACH (output, binding->outputs, binding->output_count)
        scores |= scores_tokens(output, all->model);
    return is_decoder && scores && !is_sentence_model(all);
}

/* The length that tokenizer.json pads every text to, or NULL. */
static const json_t *saved_padding(const files *all)
{
    return json_object_get(json_object_get(all->padding, "strategy"), "Fixed");
}

/* Where nothing masks the padding it is a part of the input, and the model was trained with it. */
static bool needs_padding(const cal_binding *binding, const files *all)
{
    const char *type = cal_json_string_at(all->model, "model_type");
    if (type && !strncmp(type, "siglip", strlen("siglip"))) /* it pools the last position */
        return true;
    CAL_EACH (slot, binding->slots, binding->input_count)
        if (slot->role == CAL_ROLE_MASK)
            return false;
    const json_t *names = json_object_get(all->tokenizer_config, "model_input_names");
    bool gives_mask = json_array_size(names) == 0;
    for (size_t i = 0; i < json_array_size(names); i++)
        gives_mask |= cal_equal(json_string_value(json_array_get(names, i)), "attention_mask");
    return saved_padding(all) || !gives_mask ||
           cal_is_one_of(type, CAL_NAMES("clip_text_model", "fnet"));
}

static size_t within(size_t length, const json_t *limit)
{
    double most = json_number_value(limit);
    return most >= 1 && most < (double)length ? (size_t)most : length;
}

static size_t default_length(const files *all, const cal_text_settings *settings,
                             bool padding_is_input)
{
    const json_t *stated = json_object_get(all->sentence_config, "max_seq_length");
    if (!json_is_integer(stated) && padding_is_input)
        stated = saved_padding(all);
    size_t length = settings->join ? DEFAULT_JOINED_LENGTH : DEFAULT_LENGTH;
    if (json_is_integer(stated)) {
        length = within(MOST_STATED_LENGTH, stated);
    } else {
        length = within(length, json_object_get(all->tokenizer_config, "model_max_length"));
        if (!is_sentence_model(all))
            length = within(length, json_object_get(all->truncation, "max_length"));
    }
    const json_t *tower = json_object_get(all->model, "text_config");
    const json_t *config = json_is_object(tower) && !all->as_version_0_1 ? tower : all->model;
    size_t offset = (size_t)settings->first_position;
    length = within(length, json_object_get(config, "n_positions"));
    length = within(length + offset, json_object_get(config, "max_position_embeddings"));
    return CAL_MAX(length, offset + 1) - offset;
}

/* The id of a role such as "pad", or -1. `saved` is what tokenizer.json has for it, or NULL. */
static int32_t special_id(const files *all, const char *role, const json_t *saved,
                          const char *const *usual)
{
    CAL_AUTO char *key = cal_format("%s_token_id", role);
    int32_t id = cal_tokenizer_id(all->tokenizer, cal_tokenizer_role(all->tokenizer_config, role));
    const json_t *number = saved ? saved : json_object_get(all->model, key);
    number = json_is_array(number) ? json_array_get(number, 0) : number;
    if (id < 0 && json_is_integer(number) && json_integer_value(number) <= INT32_MAX)
        id = (int32_t)CAL_MAX(json_integer_value(number), -1);
    for (; id < 0 && *usual; usual++)
        id = cal_tokenizer_id(all->tokenizer, *usual);
    return id;
}

/* `key` of tokenizer_config.json comes before the direction that tokenizer.json was saved with. */
static bool is_on_left(const files *all, const char *key, const json_t *saved, bool fallback)
{
    const char *side = cal_json_string_at(all->tokenizer_config, key);
    side = side ? side : cal_json_string_at(saved, "direction");
    return !all->as_version_0_1 && (side ? strcasecmp(side, "left") == 0 : fallback);
}

static const char *default_prompt(const files *all)
{
    const char *prompt =
        cal_json_string_at(json_object_get(all->prompts, "prompts"),
                           cal_json_string_at(all->prompts, "default_prompt_name"));
    return prompt ? prompt : "";
}

static cal_status settle_length(const cal_binding *binding, const cal_port *ids, const files *all,
                                cal_text_settings *out, cal_error *err)
{
    const cal_text_options *options = &binding->options.text;
    int64_t fixed = ids->shape.rank > 0 ? ids->shape.dims[ids->shape.rank - 1] : -1;
    bool padding_is_input = !out->join && !all->as_version_0_1 && needs_padding(binding, all);
    out->pad = fixed > 0 || (options->has_pad ? options->pad : padding_is_input);
    out->length = options->length ? (size_t)options->length
                  : fixed > 0     ? (size_t)CAL_MIN(fixed, CAL_MAX_TEXT_LENGTH)
                                  : default_length(all, out, padding_is_input);
    if (fixed > 0 && out->length != (size_t)fixed)
        return cal_fail(err, CAL_INVALID, "invalid_field",
                        "text.length is %zu, but input '%s' %s fixes it; leave it out", out->length,
                        ids->name, cal_shape_text(&ids->shape).text);
    return CAL_OK;
}

cal_status cal_text_settings_load(cal_binding *binding, const cal_port *ids, cal_text_settings *out,
                                  cal_error *err)
{
    static const cal_shared_kind kind = {sizeof(files), files_load, files_clear};
    const void *shared = NULL;
    CAL_TRY(cal_companions_share(&binding->dataset->companions, &kind, &shared, err));
    const files *all = shared;
    if (!all->tokenizer)
        return cal_fail(err, CAL_INVALID, "tokenizer_required",
                        "the data set holds text, which needs a tokenizer.json to become input "
                        "'%s'; send the model as its folder, with that file in it, or put exactly "
                        "one in the data set's archive",
                        ids->name);

    const cal_text_options *options = &binding->options.text;
    bool has_labels = binding->slot_count > binding->input_count;
    out->tokenizer = all->tokenizer;
    out->join = options->has_join ? options->join : !has_labels && generates_text(binding, all);
    out->prompt = default_prompt(all);
    /* Running text is padded only where it ends. */
    out->pads_left = !out->join && is_on_left(all, "padding_side", all->padding,
                                              cal_tokenizer_class_pads_left(all->tokenizer_config));
    out->cuts_left = is_on_left(all, "truncation_side", all->truncation, false);
    out->end_id = special_id(all, "eos", NULL, CAL_NAMES("<|endoftext|>", "</s>"));
    out->pad_id = special_id(all, "pad", json_object_get(all->padding, "pad_id"),
                             CAL_NAMES("[PAD]", "<pad>"));
    if (out->pad_id < 0)
        out->pad_id = CAL_MAX(out->end_id, 0);
    out->pad_type = (int32_t)json_integer_value(json_object_get(all->padding, "pad_type_id"));
    /* These count positions from just after the padding's id. */
    if (cal_is_one_of(cal_json_string_at(all->model, "model_type"),
                      CAL_NAMES("roberta", "xlm-roberta", "camembert", "mpnet", "longformer")))
        out->first_position = (int64_t)out->pad_id + 1;
    return settle_length(binding, ids, all, out, err);
}
