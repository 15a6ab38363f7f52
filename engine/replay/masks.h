/* Which rows of a tensor with a row for each token are padding. */
#pragma once

#include "engine/data/feed/feed.h"

/* The batch's padding mask for a tensor of [samples, tokens, features], or NULL. */
const cal_tensor *cal_token_mask(const cal_batch *batch, const cal_tensor *output);

/* The same for an output, which may also be logits of [samples, tokens] or those of a decoder. A
 * decoder's mask covers its cache too, so the output's tokens are the mask's last columns. */
const cal_tensor *cal_output_mask(const cal_batch *batch, const cal_tensor *output);
