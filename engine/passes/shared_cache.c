/* For `target: genai`. onnxruntime-genai binds each block's old and new cache to one buffer of the
 * greatest length, in which GroupQueryAttention writes the new tokens and copies nothing. Such a
 * model takes padding to be on the right, and cannot tell its cache's length from its shape. */
#include "engine/passes/attention.h"
#include "engine/passes/window.h"

static const char *refusal(const cal_pass_job *job)
{
    if (!job->recipe->target->genai)
        return "the target is not genai";
    if (job->dropped && cal_map_get(job->dropped, "attention"))
        return "the same attention gave other results on the samples as a standard operator";
    return job->float_interface ? "the model is for comparing with the float one" : NULL;
}

/* The mask has a column for each token that has been read, the new ones included. */
static const char *rewrite_shape(cal_editor *self, const cal_match *match)
{
    const cal_value *past = cal_match_value(match, "past"), *cache = match->root->inputs[0];
    if (!past->is_input || past->shape.rank != 4 || past->shape.dims[1] < 0 ||
        past->shape.dims[3] < 0)
        return "it is not the shape of a cache";
    const char *mask = "attention_mask";
    if (cache == past) /* a Sub would hide from cal_sizes_infer() that the result is a length */
        mask = cal_edit_apply(self, "Slice",
                              CAL_NAMES(mask, cal_edit_length(self, "input_ids", 1),
                                        cal_edit_ints(self, CAL_INTS(INT64_MAX)),
                                        cal_edit_ints(self, CAL_INTS(1))));
    const char *length = cal_edit_length(self, mask, 1);
    const char *shape =
        cal_edit_join(self, CAL_NAMES(cal_edit_length(self, "input_ids", 0),
                                      cal_edit_ints(self, &past->shape.dims[1], 1), length,
                                      cal_edit_ints(self, &past->shape.dims[3], 1)));
    cal_edit_answer_shape(self, match->root->node, shape);
    return NULL;
}

const cal_pass cal_pass_cache_lengths = {
    .refusal = refusal,
    .formula = "Shape(*Concat{axis=2}(past, _) | past)",
    .rewrite = rewrite_shape,
};

/* From [batch, heads, tokens, width] to [batch, tokens, heads * width], which is how the tensor
 * usually began. */
static const char *join_heads(cal_editor *self, const cal_value *value)
{
    cal_match match;
    int64_t heads = cal_edit_fixed_length(self, value, 1);
    if (cal_formula_gives("RotaryEmbedding(x, _, _)", value, &match)) {
        cal_node *node = cal_edit_copy(self, value->producer->node,
                                       join_heads(self, cal_match_value(&match, "x")));
        cal_attr_set_int(self->model, node, "num_heads", heads);
        cal_edit_record(self, value->producer->node, node);
        return node->output[0];
    }
    int64_t channels = heads * cal_edit_fixed_length(self, value, 3);
    bool swapped = cal_formula_gives(
        "*Transpose{perm=0,2,1,3}(by_token); by_token = Reshape?(x, _)", value, &match);
    const cal_value *x = swapped ? cal_match_value(&match, "x") : NULL;
    if (x && cal_edit_sizes(self, x)->shape.count == 3 &&
        cal_edit_fixed_length(self, x, 2) == channels &&
        cal_equal(cal_edit_length_key(self, x, 1), cal_edit_length_key(self, value, 2)))
        return x->name;
    const char *by_token = swapped ? cal_match_name(&match, "by_token")
                                   : cal_edit_swap_heads(self, value->name)->output[0];
    return cal_edit_apply(self, "Reshape",
                          CAL_NAMES(by_token, cal_edit_ints(self, CAL_INTS(0, 0, channels))));
}

static int64_t window_of(cal_editor *self, const cal_attention *it)
{
    const char *key =
        cal_arena_format(self->model->arena, "window %p %p", (void *)it->bias, (void *)it->visible);
    if (!cal_map_has(&self->made, key)) {
        const char *mask = cal_attention_mask(self, it);
        int64_t window = mask ? cal_mask_window(self->model, mask) : CAL_NOT_CAUSAL;
        cal_map_put(&self->made, key,
                    cal_arena_copy(self->model->arena, &window, 1, sizeof window));
    }
    return *(const int64_t *)cal_map_get(&self->made, key);
}

static char *as_int32(cal_editor *self, const char *name)
{
    cal_node *node = cal_edit_node(self, "Cast", CAL_NAMES(name));
    cal_attr_set_int(self->model, node, "to", CAL_I32);
    return node->output[0];
}

/* The place of each sample's last token, and the length of the longest. */
static void add_lengths(cal_editor *self, cal_node *node)
{
    const char *const keys[] = {"last places", "length"};
    if (!cal_map_has(&self->made, keys[0])) {
        const char *one = cal_edit_ints(self, CAL_INTS(1));
        const char *counts =
            cal_edit_apply(self, "Squeeze", CAL_NAMES(cal_edit_count_tokens(self), one));
        cal_map_put(&self->made, keys[0],
                    as_int32(self, cal_edit_apply(self, "Sub", CAL_NAMES(counts, one))));
        cal_map_put(&self->made, keys[1],
                    as_int32(self, cal_edit_length(self, "attention_mask", 1)));
    }
    for (size_t i = 0; i < CAL_COUNT(keys); i++)
        cal_node_set_input(self->model, node, 5 + i, cal_map_get(&self->made, keys[i]));
}

/* The operator's result has its heads joined already, as the model goes on to have them. */
static void skip_joining(cal_editor *self, const cal_value *by_head, const cal_attention *it,
                         const char *joined)
{
    const cal_op *swap = cal_value_sole_reader(by_head);
    if (!swap || !cal_formula_match("Transpose{perm=0,2,1,3}(_)", swap, NULL, NULL))
        return;
    CAL_EACH (use, swap->outputs[0]->uses, swap->outputs[0]->use_count) {
        const cal_value *result = use->op->outputs[0];
        if (cal_node_is(use->op->node, "Reshape") &&
            cal_edit_sizes(self, result)->shape.count == 3 &&
            cal_equal(cal_edit_length_key(self, result, 0),
                      cal_edit_length_key(self, it->queries, 0)) &&
            cal_equal(cal_edit_length_key(self, result, 1),
                      cal_edit_length_key(self, it->queries, 2)))
            cal_edit_replace(self, result, joined);
    }
}

static const char *rewrite(cal_editor *self, const cal_match *match)
{
    cal_attention it;
    const char *why_not = cal_attention_read(self, match, &it);
    if (why_not)
        return why_not;
    if (!it.keys.past || !it.keys.past->is_input || self->graph != self->model->proto->graph)
        return "it does not add to a cache that the model takes and gives";
    if (it.width != it.value_width || it.width % 8)
        return "its keys and values are not of one width that is a multiple of eight";
    int64_t window = window_of(self, &it);
    if (window == CAL_NOT_CAUSAL)
        return "its mask does more than hide later tokens, or those outside a sliding window";
    const char *inputs[] = {join_heads(self, it.queries), NULL, NULL, it.keys.past->name,
                            it.values.past->name,         NULL};
    inputs[1] = join_heads(self, it.keys.added);
    inputs[2] = join_heads(self, it.values.added);
    cal_node *node = cal_edit_node(self, "com.microsoft.GroupQueryAttention", inputs);
    add_lengths(self, node);
    cal_attr_set_int(self->model, node, "num_heads", it.heads);
    cal_attr_set_int(self->model, node, "kv_num_heads", it.shared_heads);
    cal_attr_set_int(self->model, node, "local_window_size", window);
    cal_attr_set_float(self->model, node, "scale", it.scale);
    cal_attention_take_cache(self, &it, node);
    skip_joining(self, match->root->outputs[0], &it, node->output[0]);
    const char *by_token = cal_edit_apply(
        self, "Reshape",
        CAL_NAMES(node->output[0], cal_edit_ints(self, CAL_INTS(0, 0, it.heads, it.width))));
    cal_edit_succeed(self, match, cal_edit_swap_heads(self, by_token), node);
    return NULL;
}

const cal_pass cal_pass_shared_cache = {
    .refusal = refusal,
    .formula = cal_attention_formula,
    .rewrite = rewrite,
};
