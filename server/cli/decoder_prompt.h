/* The tokens that transformers starts an encoder-decoder model's generation with. */
#pragma once

#include "engine/base/error.h"

/* Appends to `prompt`, which holds the decoder's start token, what `settings` force after it. Those
 * are generation_config.json over config.json. A null stands for a token that the model chooses. */
cal_status cal_decoder_prompt_complete(const json_t *settings, json_t *prompt, cal_error *err);
