/* What next-token logits lose. */
#pragma once

#include "engine/check/ratio.h"
#include "engine/check/values.h"

/* Each in nats for a token. A loss is that of the token that really follows. */
typedef struct {
    cal_ratio divergence; /* Kullback-Leibler, from the reference's distribution */
    cal_ratio loss, reference_loss, added_loss;
} cal_next_token_sums;

/* Adds one sample's logits, `width` for each token. `tokens` are those that it read, or NULL. */
void cal_next_token_sums_add(cal_next_token_sums *sums, cal_value_pair logits, size_t width,
                             const float *tokens);
void cal_next_token_sums_merge(cal_next_token_sums *into, const cal_next_token_sums *other);
