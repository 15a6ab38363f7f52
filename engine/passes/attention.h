/* Finds softmax attention in any exporter's spelling, for the passes that make one operator of it.
 */
#pragma once

#include "engine/passes/pieces.h"
#include "engine/passes/refusals.h"

extern const char cal_attention_formula[];

/* The keys, or the values. Each tensor is [batch, heads, tokens, width]. */
typedef struct {
    const cal_value *all;
    bool tokens_first; /* that one is [batch, tokens, heads, width] after all */
    /* If `all` is the model's cache with the new tokens added, and nothing else computes with it.
     * Otherwise NULL. */
    const cal_value *past, *added;
} cal_attended;

typedef struct {
    const cal_value *queries;
    cal_attended keys, values; /* both have a past, or neither */
    int64_t heads, shared_heads, width, value_width;
    float scale;
    /* The mask adds `bias` to the scores, after it has set them to `hidden` where `visible` is
     * false. Either tensor may be NULL. */
    const cal_value *bias, *visible;
    float hidden;
    bool guarded; /* a query that sees no key gives zeros rather than NaN */
} cal_attention;

/* Describes a match of the formula, or returns why it is no attention that one operator can do. */
const char *cal_attention_read(cal_editor *self, const cal_match *match, cal_attention *out);

/* The whole mask as one float tensor to add to the scores, or NULL if there is none. */
const char *cal_attention_mask(cal_editor *self, const cal_attention *attention);

/* Whether a mask is known to hide keys with a finite number, so that Softmax gives no NaN. */
bool cal_mask_is_finite(const cal_value *mask);

/* Exchanges the axes of the heads and the tokens. */
cal_node *cal_edit_swap_heads(cal_editor *self, const char *tensor);

/* Makes the node's second and third outputs the model's new cache, in place of the Concats. */
void cal_attention_take_cache(cal_editor *self, const cal_attention *attention, cal_node *node);
