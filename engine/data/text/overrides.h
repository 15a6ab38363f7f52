/* What transformers and sentence-transformers change in a tokenizer.json as they load it. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/* Edits `tokenizer` as its tokenizer_config.json says. `config` may be NULL. */
void cal_tokenizer_override(json_t *tokenizer, const json_t *config);

/* Makes it lower the case of text before anything else. */
void cal_tokenizer_lower_case(json_t *tokenizer);

/* The token of a role such as "pad", or NULL. */
const char *cal_tokenizer_role(const json_t *config, const char *role);

/* Whether the tokenizer's class pads on the left unless it is told otherwise. */
bool cal_tokenizer_class_pads_left(const json_t *config);
