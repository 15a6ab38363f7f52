/* Text to token ids, as the `tokenizers` package makes them from a tokenizer.json.
 *
 * That package has no C interface. The C library that reads its files, onnxruntime-genai 0.18, did
 * not load those of BERT, GPT-2 or RoBERTa, and gave other ids on 24% to 80% of the lines of
 * tests/parity/varied_text.py for SmolLM2, T5 and XLM-R. So the steps are written here, on
 * Oniguruma and utf8proc, and one that is not written is refused by name (unsupported_tokenizer).
 */
#pragma once

#include "engine/base/memory.h"

/* Valid UTF-8, which need not end with a NUL. */
typedef struct {
    const char *bytes;
    size_t size_bytes;
} cal_span;

/* Zero is an empty list. */
typedef struct {
    int32_t *items;
    size_t count;
} cal_ids;

void cal_ids_clear(cal_ids *ids);

/* Many threads may use one at once. */
typedef struct cal_tokenizer cal_tokenizer;

/* Copies what it needs of `json`. */
cal_status cal_tokenizer_create(const json_t *json, cal_tokenizer **out, cal_error *err);
void cal_tokenizer_free(cal_tokenizer *tokenizer);
CAL_OWNED_TYPE(cal_tokenizer)

/* Appends the text's own ids, without those that the template puts around them. */
cal_status cal_tokenizer_encode(const cal_tokenizer *tokenizer, cal_span text, cal_ids *out,
                                cal_error *err);

int32_t cal_tokenizer_id(const cal_tokenizer *tokenizer, const char *token); /* -1 when absent */

/* A model's input is a list of these: special tokens, and places for the one or two texts. */
typedef struct {
    int text; /* 0 or 1, or -1 for the token `id` */
    int32_t id, type;
} cal_template_item;

typedef struct {
    cal_template_item *items;
    size_t count;
} cal_template;

const cal_template *cal_tokenizer_template(const cal_tokenizer *tokenizer, bool pair);
