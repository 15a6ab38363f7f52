/* A decoder's attention as the standard Attention operator. That one works head by head, so the
 * scores stay in the processor's cache, and it copies the model's cache once and repeats nothing.
 *
 * When it decodes one token, it would still read each shared head once for each of its queries'
 * heads. So those queries are then passed as the rows of one head, which takes a third less time.
 * For a prompt that is slower, so the shape is chosen in each run. */
#include "engine/passes/attention.h"

#include <math.h>

/* What all the blocks with one mask share. Any may be NULL. */
typedef struct {
    const char *mask;
    const char *query_shape;
    const char *seeing; /* 1 for each query that sees a key, and else 0 */
} layout;

/* Versions of the runtime differ in what they make of a row that has the lowest float throughout.
 */
static const float hidden_score = -1e30F;

static const char *count_keys(cal_editor *self, const cal_attention *it)
{
    const cal_attended *values = &it->values;
    if (!values->past)
        return cal_edit_length(self, values->all->name, 2);
    return cal_edit_apply(self, "Add",
                          CAL_NAMES(cal_edit_length(self, values->past->name, 2),
                                    cal_edit_length(self, values->added->name, 2)));
}

static bool is_alike_for_heads(cal_editor *self, const cal_value *mask)
{
    if (!mask)
        return true;
    int rank = cal_edit_sizes(self, mask)->shape.count;
    return (rank >= 0 && rank < 3) || cal_edit_fixed_length(self, mask, -3) == 1;
}

static const char *find_seeing(cal_editor *self, const char *mask)
{
    const char *highest = cal_edit_reduce(self, "ReduceMax", mask)->output[0];
    cal_node *seeing =
        cal_edit_node(self, "Cast",
                      CAL_NAMES(cal_edit_apply(
                          self, "Greater", CAL_NAMES(highest, cal_edit_number(self, -INFINITY)))));
    cal_attr_set_int(self->model, seeing, "to", CAL_F32);
    return seeing->output[0];
}

static layout make_layout(cal_editor *self, const cal_attention *it)
{
    layout made = {.mask = cal_attention_mask(self, it)};
    const char *rows = cal_edit_length(self, it->queries->name, 2);
    const char *one = cal_edit_ints(self, CAL_INTS(1));
    int64_t group = it->heads / it->shared_heads;
    if (group > 1 && is_alike_for_heads(self, it->bias) && is_alike_for_heads(self, it->visible)) {
        const char *single = cal_edit_apply(self, "Equal", CAL_NAMES(rows, one));
        made.query_shape = cal_edit_apply(
            self, "Where",
            CAL_NAMES(single, cal_edit_ints(self, CAL_INTS(0, it->shared_heads, group, 0)),
                      cal_edit_ints(self, CAL_INTS(0, 0, 0, 0))));
        rows =
            cal_edit_apply(self, "Where", CAL_NAMES(single, cal_edit_ints(self, &group, 1), rows));
    }
    if (!made.mask)
        return made;
    if (it->guarded && (it->visible || !cal_mask_is_finite(it->bias)))
        made.seeing = find_seeing(self, made.mask);
    const char *finite =
        cal_edit_apply(self, "Max", CAL_NAMES(made.mask, cal_edit_number(self, hidden_score)));
    /* The operator broadcasts a mask only over the batch and the heads. */
    const char *shape = cal_edit_join(self, CAL_NAMES(one, one, rows, count_keys(self, it)));
    made.mask = cal_edit_apply(self, "Expand", CAL_NAMES(finite, shape));
    return made;
}

static const layout *layout_of(cal_editor *self, const cal_attention *it)
{
    cal_arena *arena = self->model->arena;
    const char *key = cal_arena_format(
        arena, "%p %p %p %a %d %d %d %s %s", (void *)self->graph, (void *)it->bias,
        (void *)it->visible, it->hidden, it->guarded, (int)it->heads, (int)it->shared_heads,
        cal_edit_length_key(self, it->queries, 2), cal_edit_length_key(self, it->values.all, 2));
    if (!cal_map_has(&self->made, key)) {
        layout made = make_layout(self, it);
        cal_map_put(&self->made, key, cal_arena_copy(arena, &made, 1, sizeof made));
    }
    return cal_map_get(&self->made, key);
}

static const char *new_part(cal_editor *self, const cal_attended *side)
{
    if (side->tokens_first)
        return cal_edit_swap_heads(self, side->all->name)->output[0];
    return (side->past ? side->added : side->all)->name;
}

static const char *rewrite(cal_editor *self, const cal_match *match)
{
    cal_attention it;
    const char *why_not = cal_attention_read(self, match, &it);
    if (why_not)
        return why_not;
    const layout *shared = layout_of(self, &it);
    const char *queries = it.queries->name;
    if (shared->query_shape)
        queries = cal_edit_apply(self, "Reshape", CAL_NAMES(queries, shared->query_shape));
    const char *keys = new_part(self, &it.keys), *values = new_part(self, &it.values);
    cal_node *node =
        cal_edit_node(self, "Attention", CAL_NAMES(queries, keys, values, shared->mask));
    cal_attr_set_float(self->model, node, "scale", it.scale);
    if (it.keys.past) {
        cal_node_set_input(self->model, node, 4, it.keys.past->name);
        cal_node_set_input(self->model, node, 5, it.values.past->name);
        cal_attention_take_cache(self, &it, node);
    }
    cal_node *last = node;
    if (shared->query_shape)
        last = cal_edit_node(
            self, "Reshape",
            CAL_NAMES(last->output[0],
                      cal_edit_ints(self, CAL_INTS(0, it.heads, -1, it.value_width))));
    if (shared->seeing)
        last = cal_edit_node(self, "Mul", CAL_NAMES(last->output[0], shared->seeing));
    cal_edit_succeed(self, match, last, node);
    self->opset = CAL_TRANSFORMER_OPSET;
    return NULL;
}

/* A model for onnxruntime-genai is checked with this operator, which takes any samples' padding. */
static const char *refusal(const cal_pass_job *job)
{
    return job->recipe->target->genai && !job->float_interface ? "shared_cache takes its place"
                                                               : cal_unless_cpu_decoder(job);
}

const cal_pass cal_pass_attention = {
    .refusal = refusal,
    .formula = cal_attention_formula,
    .rewrite = rewrite,
};
