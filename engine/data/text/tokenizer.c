/* Added tokens are cut out of the text first, some before it is normalized and some after. What
 * lies between them goes through the other steps. */
#include "engine/data/text/tokenizer.h"

#include "engine/base/json.h"
#include "engine/data/text/characters.h"
#include "engine/data/text/steps.h"
#include "engine/data/text/word_cache.h"

#include <stdatomic.h>
#include <utf8proc.h>

typedef struct {
    int32_t id;
    bool single_word, strips_left, strips_right;
} added_token;

struct cal_tokenizer {
    added_token *added;
    size_t added_count;
    cal_trie raw_tokens, normalized_tokens; /* to indexes of `added` */
    cal_normalizer normalizer;
    cal_pre_tokenizer pre_tokenizer;
    cal_vocabulary vocabulary;
    cal_template templates[2];
    _Atomic(cal_word_cache *) *cache; /* holds NULL while a thread has taken it */
};

void cal_ids_clear(cal_ids *ids)
{
    free(ids->items);
    *ids = (cal_ids){0};
}

static cal_status read_added_token(cal_tokenizer *tokenizer, const json_t *json, cal_error *err)
{
    cal_span content = cal_span_of(cal_json_string_at(json, "content"));
    added_token token = {
        cal_token_id_of(json_object_get(json, "id")), cal_step_flag(json, "single_word", false),
        cal_step_flag(json, "lstrip", false), cal_step_flag(json, "rstrip", false)};
    if (token.id < 0 || content.size_bytes > CAL_MAX_TOKEN_BYTES)
        return cal_tokenizer_invalid("entry in added_tokens", err);
    int32_t index = (int32_t)tokenizer->added_count;
    CAL_PUSH(tokenizer->added, tokenizer->added_count, token);
    if (!cal_step_flag(json, "normalized", false)) {
        cal_trie_put(&tokenizer->raw_tokens, content, index);
        return CAL_OK;
    }
    CAL_SCOPED(cal_buffer) normal = {0};
    CAL_TRY(cal_normalize(&tokenizer->normalizer, content, &normal, err));
    cal_trie_put(&tokenizer->normalized_tokens, (cal_span){normal.bytes, normal.size_bytes}, index);
    return CAL_OK;
}

cal_status cal_tokenizer_create(const json_t *json, cal_tokenizer **out, cal_error *err)
{
    CAL_OWNED(cal_tokenizer) made = cal_alloc(1, sizeof *made);
    made->cache = cal_alloc(1, sizeof *made->cache);
    *made->cache = cal_word_cache_create();
    CAL_TRY(cal_normalizer_read(json_object_get(json, "normalizer"), &made->normalizer, err));
    CAL_TRY(
        cal_pre_tokenizer_read(json_object_get(json, "pre_tokenizer"), &made->pre_tokenizer, err));
    CAL_TRY(cal_templates_read(json_object_get(json, "post_processor"), made->templates, err));
    CAL_TRY(cal_vocabulary_read(json_object_get(json, "model"), &made->vocabulary, err));
    const json_t *added = json_object_get(json, "added_tokens");
    for (size_t i = 0; i < json_array_size(added); i++)
        CAL_TRY(read_added_token(made, json_array_get(added, i), err));
    *out = CAL_TAKE(made);
    return CAL_OK;
}

void cal_tokenizer_free(cal_tokenizer *tokenizer)
{
    if (!tokenizer)
        return;
    free(*tokenizer->cache);
    free((void *)tokenizer->cache);
    free(tokenizer->added);
    cal_pair_map_clear(&tokenizer->raw_tokens);
    cal_pair_map_clear(&tokenizer->normalized_tokens);
    cal_normalizer_clear(&tokenizer->normalizer);
    cal_pre_tokenizer_clear(&tokenizer->pre_tokenizer);
    cal_vocabulary_clear(&tokenizer->vocabulary);
    CAL_EACH (template, tokenizer->templates, 2)
        free(template->items);
    free(tokenizer);
}

typedef struct {
    const cal_tokenizer *tokenizer;
    cal_ids *out;
    cal_word_cache *cache; /* or NULL */
} encoding;

static cal_status encode_word(void *user, cal_span word, cal_error *err)
{
    const encoding *e = user;
    const cal_vocabulary *vocabulary = &e->tokenizer->vocabulary;
    return e->cache ? cal_word_cache_encode(e->cache, vocabulary, word, e->out, err)
                    : vocabulary->encode(vocabulary, word, e->out, err);
}

static bool is_word_character(int32_t character)
{
    utf8proc_category_t category = utf8proc_category(character);
    return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
           category == UTF8PROC_CATEGORY_PC || character == 0x200c || character == 0x200d;
}

static bool stands_alone(cal_span text, size_t start, size_t end)
{
    return (start == 0 || !is_word_character(cal_character_previous(text, &start))) &&
           (end == text.size_bytes || !is_word_character(cal_character_next(text, &end)));
}

static cal_status cut_added_tokens(encoding *e, cal_span text, bool normalized, bool at_start,
                                   cal_error *err);

static cal_status encode_between(encoding *e, cal_span text, bool normalized, bool at_start,
                                 cal_error *err)
{
    if (normalized)
        return cal_pre_tokenize(&e->tokenizer->pre_tokenizer, text, at_start, encode_word, e, err);
    CAL_SCOPED(cal_buffer) normal = {0};
    CAL_TRY(cal_normalize(&e->tokenizer->normalizer, text, &normal, err));
    return cut_added_tokens(e, (cal_span){normal.bytes, normal.size_bytes}, true, at_start, err);
}

static cal_status cut_added_tokens(encoding *e, cal_span text, bool normalized, bool at_start,
                                   cal_error *err)
{
    const cal_trie *tokens =
        normalized ? &e->tokenizer->normalized_tokens : &e->tokenizer->raw_tokens;
    size_t done = 0;
    for (size_t at = 0, length = 0; tokens->count && at < text.size_bytes; at += length) {
        length = 1;
        int32_t index = cal_trie_longest(tokens, CAL_TRIE_ROOT,
                                         cal_span_slice(text, at, text.size_bytes), &length);
        const added_token *token = index < 0 ? NULL : &e->tokenizer->added[index];
        if (!token || (token->single_word && !stands_alone(text, at, at + length)))
            continue;
        cal_span before = cal_span_slice(text, done, CAL_MAX(at, done));
        if (token->strips_left)
            before.size_bytes = cal_spaces_start(before, before.size_bytes);
        CAL_TRY(encode_between(e, before, normalized, at_start && done == 0, err));
        CAL_PUSH(e->out->items, e->out->count, token->id);
        done = token->strips_right ? cal_spaces_end(text, CAL_MAX(at + length, done)) : at + length;
    }
    return encode_between(e, cal_span_slice(text, done, text.size_bytes), normalized,
                          at_start && done == 0, err);
}

cal_status cal_tokenizer_encode(const cal_tokenizer *tokenizer, cal_span text, cal_ids *out,
                                cal_error *err)
{
    encoding e = {tokenizer, out, atomic_exchange(tokenizer->cache, NULL)};
    cal_status status = cut_added_tokens(&e, text, false, true, err);
    if (e.cache)
        *tokenizer->cache = e.cache;
    return status;
}

int32_t cal_tokenizer_id(const cal_tokenizer *tokenizer, const char *token)
{
    cal_span text = cal_span_of(token);
    int32_t index = CAL_MAX(cal_trie_get(&tokenizer->raw_tokens, text),
                            cal_trie_get(&tokenizer->normalized_tokens, text));
    return index >= 0 ? tokenizer->added[index].id
                      : cal_trie_get(&tokenizer->vocabulary.tokens, text);
}

const cal_template *cal_tokenizer_template(const cal_tokenizer *tokenizer, bool pair)
{
    return &tokenizer->templates[pair];
}
