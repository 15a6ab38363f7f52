#include "engine/data/text/overrides.h"

#include "engine/base/json.h"
#include "engine/base/text.h"
#include "engine/data/text/steps.h"

#include <string.h>

/* The classes of transformers that depart from tokenizer.json in more than their settings say. */
typedef struct {
    const char *prefix; /* of the class's name */
    bool pads_left;
    bool own_template, adds_start; /* it follows add_bos_token, which has this default */
    bool generic;                  /* it knows nothing of BERT's settings */
} tokenizer_class;

static const tokenizer_class *class_of(const json_t *config)
{
    static const tokenizer_class classes[] = {
        {"CodeLlama", .pads_left = true, .own_template = true, .adds_start = true},
        {"Cohere", .pads_left = true, .own_template = true, .adds_start = true},
        {"GPTNeoXTokenizer", .own_template = true},
        {"Gemma", .pads_left = true, .own_template = true, .adds_start = true},
        {"Llama", .pads_left = true, .own_template = true, .adds_start = true},
        {"PreTrainedTokenizer", .generic = true},
        {"TokenizersBackend", .generic = true},
        {"XLNet", .pads_left = true},
        {.prefix = ""}, /* the rest */
    };
    const char *name = cal_json_string_at(config, "tokenizer_class");
    const tokenizer_class *found = classes;
    while (strncmp(name ? name : "", found->prefix, strlen(found->prefix)) != 0)
        found++;
    return found;
}

bool cal_tokenizer_class_pads_left(const json_t *config)
{
    return class_of(config)->pads_left;
}

const char *cal_tokenizer_role(const json_t *config, const char *role)
{
    CAL_AUTO char *key = cal_format("%s_token", role);
    const json_t *token = json_object_get(config, key);
    return json_is_object(token) ? cal_json_string_at(token, "content") : json_string_value(token);
}

static void copy_flag(const json_t *config, const char *setting, json_t *step, const char *type,
                      const char *field)
{
    json_t *value = json_object_get(config, setting);
    if (json_is_boolean(value) && cal_equal(cal_json_string_at(step, "type"), type))
        json_object_set(step, field, value);
}

/* Appends the tokens that only the configuration lists, and returns {content: id} for all. */
static json_t *complete_added_tokens(json_t *tokenizer, const json_t *config)
{
    json_t *added = json_object_get(tokenizer, "added_tokens"), *ids = json_object(), *token;
    size_t index;
    json_array_foreach (added, index, token)
        json_object_set(ids, cal_json_string_at(token, "content"), json_object_get(token, "id"));
    const char *id;
    json_object_foreach (json_object_get(config, "added_tokens_decoder"), id, token) {
        const char *content = cal_json_string_at(token, "content");
        if (!content || json_object_get(ids, content))
            continue;
        json_t *entry = json_copy(token);
        json_object_set_new(entry, "id", json_integer(strtoll(id, NULL, 10)));
        json_object_set(ids, content, json_object_get(entry, "id"));
        json_array_append_new(added, entry);
    }
    return ids;
}

static json_t *template_item(const char *kind, const char *name, int type)
{
    return json_pack("{s{sssi}}", kind, "id", name, "type_id", type);
}

/* `start` and `end` are token ids, or NULL to add none. */
static json_t *make_template(json_t *start, json_t *end)
{
    json_t *items = json_array(), *single = NULL;
    for (int text = 0; text < 2; text++) {
        if (start)
            json_array_append_new(items, template_item("SpecialToken", "start", text));
        json_array_append_new(items, template_item("Sequence", text ? "B" : "A", text));
        if (end)
            json_array_append_new(items, template_item("SpecialToken", "end", text));
        single = single ? single : json_copy(items);
    }
    return json_pack("{ss so so s{s{s[O*]} s{s[O*]}}}", "type", "TemplateProcessing", "single",
                     single, "pair", items, "special_tokens", "start", "ids", start, "end", "ids",
                     end);
}

static void replace_template(json_t *tokenizer, const json_t *config, const json_t *ids)
{
    bool starts = cal_step_flag(config, "add_bos_token", class_of(config)->adds_start);
    bool ends = cal_step_flag(config, "add_eos_token", false);
    json_t *start = starts ? json_object_get(ids, cal_tokenizer_role(config, "bos")) : NULL;
    json_t *end = ends ? json_object_get(ids, cal_tokenizer_role(config, "eos")) : NULL;
    if ((start || !starts) && (end || !ends))
        json_object_set_new(tokenizer, "post_processor", make_template(start, end));
}

void cal_tokenizer_override(json_t *tokenizer, const json_t *config)
{
    json_auto_t *ids = complete_added_tokens(tokenizer, config);
    if (class_of(config)->own_template)
        replace_template(tokenizer, config, ids);
    copy_flag(config, "add_prefix_space", json_object_get(tokenizer, "pre_tokenizer"), "ByteLevel",
              "add_prefix_space");
    json_t *normalizer =
        class_of(config)->generic ? NULL : json_object_get(tokenizer, "normalizer");
    copy_flag(config, "do_lower_case", normalizer, "BertNormalizer", "lowercase");
    copy_flag(config, "strip_accents", normalizer, "BertNormalizer", "strip_accents");
    copy_flag(config, "tokenize_chinese_chars", normalizer, "BertNormalizer",
              "handle_chinese_chars");
}

void cal_tokenizer_lower_case(json_t *tokenizer)
{
    json_t *rest = json_object_get(tokenizer, "normalizer");
    json_object_set_new(tokenizer, "normalizer",
                        json_pack("{ss s[{ss} O*]}", "type", "Sequence", "normalizers", "type",
                                  "Lowercase", json_is_object(rest) ? rest : NULL));
}
