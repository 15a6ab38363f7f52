#include "engine/passes/attention.h"

#include <math.h>

/* PyTorch's own attention scales both operands, a model's code may scale the product, and the heads
 * that several queries share are repeated for each. From opset 23 the exporter writes Attention. */
const char cal_attention_formula[] =
    "MatMul(Cast?{to=1}(guard | weights), values) |"
    "Attention{is_causal=0}(q, keys, values, bias) | Attention{is_causal=0}(q, keys, values);"
    "guard = Where(IsNaN(weights), 0, weights);"
    "weights = Cast?{to=1}(Softmax{axis=-1}(Cast?{to=1}(Add?(masked, bias))));"
    "masked = Where(visible, scores, number(hidden)) | scores;"
    "scores = Mul?(Div?(MatMul(Mul?(q, number(a)), Mul?(swapped, number(b))), number(c)), "
    "number(d));"
    "swapped = Transpose{perm=0,1,3,2}(keys) | Transpose{perm=0,2,3,1}(k_by_token);"
    "keys = Reshape(k_copies, _) | k; k_copies = Expand(Unsqueeze{axes=2}(k), _);"
    "values = Reshape(v_copies, _) | v; v_copies = Expand(Unsqueeze{axes=2}(v), _)";

/* A score that is added to this much vanishes. */
static const float least_hiding = -1e30F;

/* Whether the value has four axes, with this many heads of this width. */
static bool has_heads(cal_editor *self, const cal_value *value, int axis, int64_t heads,
                      int64_t width)
{
    return value->dtype == CAL_F32 && cal_edit_sizes(self, value)->shape.count == 4 && heads > 0 &&
           width > 0 && cal_edit_fixed_length(self, value, axis) == heads &&
           cal_edit_fixed_length(self, value, 3) == width;
}

/* Whether `repeated` holds each shared head once for each of its queries' heads, in their order.
 * `copies` is NULL where the model leaves that to broadcasting or to Attention. */
static bool repeats(cal_editor *self, const cal_attention *it, const cal_value *copies,
                    const cal_value *repeated, int64_t width)
{
    return !copies || (cal_edit_sizes(self, copies)->shape.count == 5 &&
                       cal_edit_fixed_length(self, copies, 2) == it->heads / it->shared_heads &&
                       has_heads(self, repeated, 1, it->heads, width));
}

static void find_past(cal_editor *self, cal_attended *side)
{
    cal_match cache;
    cal_match_options options = {.kept = self->job->kept};
    const cal_op *concat = side->all->producer;
    if (side->tokens_first || !concat || concat->graph != self->graph || !side->all->is_output ||
        !cal_formula_match("Concat{axis=2}(past, added) | Concat{axis=-2}(past, added)", concat,
                           &options, &cache))
        return;
    if (cal_value_data_uses(side->all) == 1) {
        side->past = cal_match_value(&cache, "past");
        side->added = cal_match_value(&cache, "added");
    }
}

static void read_numbers(const cal_match *match, cal_attention *it)
{
    const cal_node *root = match->root->node;
    double scale = cal_match_number(match, "a", 1) * cal_match_number(match, "b", 1) /
                   cal_match_number(match, "c", 1) * cal_match_number(match, "d", 1);
    it->scale = cal_node_is(root, "Attention")
                    ? cal_attr_float(root, "scale", 1 / sqrtf((float)it->width))
                    : (float)scale;
    it->hidden = (float)cal_match_number(match, "hidden", -INFINITY);
}

const char *cal_attention_read(cal_editor *self, const cal_match *match, cal_attention *out)
{
    const cal_value *by_token = cal_match_value(match, "k_by_token");
    cal_attention it = {
        cal_match_value(match, "q"),
        {by_token ? by_token : cal_match_value(match, "k"), by_token != NULL, .past = NULL},
        {.all = cal_match_value(match, "v")},
        .bias = cal_match_value(match, "bias"),
        .visible = cal_match_value(match, "visible"),
        .guarded = cal_match_value(match, "guard") != NULL};
    it.heads = cal_edit_fixed_length(self, it.queries, 1);
    it.width = cal_edit_fixed_length(self, it.queries, 3);
    it.shared_heads = cal_edit_fixed_length(self, it.values.all, 1);
    it.value_width = cal_edit_fixed_length(self, it.values.all, 3);
    if (!has_heads(self, it.queries, 1, it.heads, it.width) ||
        !has_heads(self, it.keys.all, by_token ? 2 : 1, it.shared_heads, it.width) ||
        !has_heads(self, it.values.all, 1, it.shared_heads, it.value_width) ||
        it.heads % it.shared_heads ||
        !repeats(self, &it, cal_match_value(match, "k_copies"), cal_match_value(match, "keys"),
                 it.width) ||
        !repeats(self, &it, cal_match_value(match, "v_copies"), cal_match_value(match, "values"),
                 it.value_width))
        return "the number or the width of its heads is not known";
    const cal_value *operands[] = {it.queries, it.keys.all, it.values.all};
    CAL_EACH (operand, operands, CAL_COUNT(operands))
        if (cal_formula_gives("DequantizeLinear(_, ...)", *operand, NULL))
            return "its products run in integers";
    read_numbers(match, &it);
    if (!(it.scale > 0) || it.hidden > least_hiding || (it.bias && it.bias->dtype != CAL_F32) ||
        match->root->node->n_output != 1 || cal_attr_float(match->root->node, "softcap", 0) != 0)
        return "its scores are not just scaled and masked";
    find_past(self, &it.keys);
    find_past(self, &it.values);
    if (!it.keys.past || !it.values.past)
        it.keys.past = it.values.past = NULL;
    *out = it;
    return NULL;
}

const char *cal_attention_mask(cal_editor *self, const cal_attention *attention)
{
    const char *bias = attention->bias ? attention->bias->name : NULL;
    if (!attention->visible)
        return bias;
    const char *hiding =
        cal_edit_apply(self, "Where",
                       CAL_NAMES(attention->visible->name, cal_edit_number(self, 0),
                                 cal_edit_number(self, attention->hidden)));
    return bias ? cal_edit_apply(self, "Add", CAL_NAMES(hiding, bias)) : hiding;
}

bool cal_mask_is_finite(const cal_value *mask)
{
    cal_match match;
    while (cal_formula_gives("Slice(x, ...) | Expand(x, _) | Unsqueeze(x, _) | Reshape(x, _)", mask,
                             &match))
        mask = cal_match_value(&match, "x");
    /* The flags are 0 and 1, as the model's input has them. */
    return cal_formula_gives("Where(_, number(a), number(b) | flipped) | Mul(flipped, number(a));"
                             "flipped = *Sub(1, Cast(_))",
                             mask, &match) &&
           isfinite(cal_match_number(&match, "a", 0)) && isfinite(cal_match_number(&match, "b", 0));
}

cal_node *cal_edit_swap_heads(cal_editor *self, const char *tensor)
{
    cal_node *node = cal_edit_node(self, "Transpose", CAL_NAMES(tensor));
    cal_attr_set_ints(self->model, node, "perm", CAL_INTS(0, 2, 1, 3));
    return node;
}

/* The mask often depends on the shape of the new cache, which would now depend on the mask. */
static void predict_shape(cal_editor *self, const cal_attended *side, cal_node *shape)
{
    const char *growth =
        cal_edit_apply(self, "Mul",
                       CAL_NAMES(cal_edit_apply(self, "Shape", CAL_NAMES(side->added->name)),
                                 cal_edit_ints(self, CAL_INTS(0, 0, 1, 0))));
    const char *whole = cal_edit_apply(
        self, "Add", CAL_NAMES(cal_edit_apply(self, "Shape", CAL_NAMES(side->past->name)), growth));
    cal_edit_answer_shape(self, shape, whole);
}

void cal_attention_take_cache(cal_editor *self, const cal_attention *attention, cal_node *node)
{
    const cal_attended *sides[] = {&attention->keys, &attention->values};
    for (size_t i = 0; i < CAL_COUNT(sides); i++) {
        const cal_value *all = sides[i]->all;
        CAL_EACH (use, all->uses, all->use_count)
            if (cal_node_is(use->op->node, "Shape"))
                predict_shape(self, sides[i], use->op->node);
        cal_edit_take_output(self, all, node, i + 1);
        cal_edit_record(self, all->producer->node, node);
    }
}
