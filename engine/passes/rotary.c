/* Rotary embedding as one operator, where the exporter's has seven. It turns each channel of a
 * head's first half together with its like in the second, by an angle that the position gives. */
#include "engine/passes/pieces.h"
#include "engine/passes/refusals.h"

#include <string.h>

/* Whether the operator takes these channels of a tensor of four axes, and all of its other axes. */
static bool slices(cal_editor *self, const cal_op *op, int64_t first, int64_t end)
{
    cal_match match;
    if (!cal_formula_match("Slice(x, number(first), number(end), 3 | -1, 1) |"
                           "Slice(x, number(first), number(end), 3 | -1)",
                           op, NULL, &match))
        return false;
    double width = (double)cal_edit_fixed_length(self, op->inputs[0], 3);
    return cal_edit_sizes(self, op->inputs[0])->shape.count == 4 &&
           cal_match_number(&match, "first", -1) == (double)first &&
           CAL_MIN(cal_match_number(&match, "end", -1), width) == (double)end;
}

static bool table_has_equal_halves(const cal_value *table)
{
    if (!cal_is_parameter(table) || !table->shape.rank)
        return false;
    size_t width = (size_t)table->shape.dims[table->shape.rank - 1];
    const float *values = cal_parameter_values(table);
    for (size_t at = 0; at < cal_shape_count(&table->shape); at += width)
        if (memcmp(values + at, values + at + width / 2, width / 2 * sizeof *values) != 0)
            return false;
    return true;
}

/* Along the last axis. Older exports look the cosines up, and newer ones compute them. */
static bool has_equal_halves(cal_editor *self, const cal_value *value)
{
    cal_match match;
    while (
        cal_formula_gives("Cos(x) | Sin(x) | Cast(x) | Mul(x, number(_)) | Gather{axis=0}(x, _) |"
                          "Slice(x, _, _, 0, ...) | Unsqueeze(x, _) | Squeeze(x, _)",
                          value, &match)) {
        const cal_value *x = cal_match_value(&match, "x");
        if (cal_edit_sizes(self, x)->shape.count < 2 ||
            cal_edit_fixed_length(self, x, -1) != cal_edit_fixed_length(self, value, -1))
            return false;
        value = x;
    }
    return table_has_equal_halves(value) || cal_formula_gives("Concat{axis=-1}(x, x)", value, NULL);
}

/* From [1 or batch, 1, tokens, width] to [batch, tokens, width / 2], once for all the blocks. */
static const char *first_half(cal_editor *self, const cal_value *table, const cal_value *x)
{
    const char *key = cal_arena_format(self->model->arena, "%p %s %s %s", (void *)self->graph,
                                       cal_edit_length_key(self, x, 0),
                                       cal_edit_length_key(self, x, 2), table->name);
    if (!cal_map_has(&self->made, key)) {
        const char *one = cal_edit_ints(self, CAL_INTS(1));
        const char *half = cal_edit_apply(
            self, "Slice",
            CAL_NAMES(cal_edit_apply(self, "Squeeze", CAL_NAMES(table->name, one)),
                      cal_edit_ints(self, CAL_INTS(0)),
                      cal_edit_ints(self, CAL_INTS(cal_edit_fixed_length(self, x, 3) / 2)),
                      cal_edit_ints(self, CAL_INTS(2))));
        const char *shape = cal_edit_join(self, CAL_NAMES(cal_edit_length(self, x->name, 0),
                                                          cal_edit_length(self, x->name, 2), one));
        cal_map_put(&self->made, key,
                    (void *)cal_edit_apply(self, "Expand", CAL_NAMES(half, shape)));
    }
    return cal_map_get(&self->made, key);
}

static const char *rewrite(cal_editor *self, const cal_match *match)
{
    const cal_value *x = cal_match_value(match, "x");
    const cal_value *tables[] = {cal_match_value(match, "cos"), cal_match_value(match, "sin")};
    int64_t width = cal_edit_fixed_length(self, x, 3);
    if (x->dtype != CAL_F32 || width <= 0 || width % 2 ||
        !slices(self, cal_match_op(match, "low"), 0, width / 2) ||
        !slices(self, cal_match_op(match, "high"), width / 2, width))
        return "it does not exchange the halves of heads of a known width";
    CAL_EACH (table, tables, CAL_COUNT(tables))
        if (cal_edit_sizes(self, *table)->shape.count != 4 ||
            cal_edit_fixed_length(self, *table, 1) != 1 ||
            cal_edit_fixed_length(self, *table, 3) != width || !has_equal_halves(self, *table))
            return "its angles are not known to be the same for all heads and for both halves";
    const char *cos = first_half(self, tables[0], x), *sin = first_half(self, tables[1], x);
    cal_edit_become(self, match->root->node, "RotaryEmbedding", CAL_NAMES(x->name, cos, sin));
    self->opset = CAL_TRANSFORMER_OPSET;
    return NULL;
}

const cal_pass cal_pass_rotary = {
    .refusal = cal_unless_cpu_decoder,
    .formula = "Add(Mul(x, cos), Mul(Concat{axis=-1}(Neg(high), low), sin));"
               "low = Slice(x, ...); high = Slice(x, ...)",
    .rewrite = rewrite,
};

/* The operator can leave a head's last channels as they are, which spares two Slices and a Concat.
 */
static const char *rewrite_partial(cal_editor *self, const cal_match *match)
{
    const cal_value *x = cal_match_value(match, "x");
    int64_t turned = cal_edit_fixed_length(self, cal_match_value(match, "first"), 3);
    if (turned <= 0 || !slices(self, cal_match_op(match, "first"), 0, turned) ||
        !slices(self, cal_match_op(match, "rest"), turned, cal_edit_fixed_length(self, x, 3)))
        return "it does not turn the first channels of heads of a known width";
    cal_node *node = cal_edit_become(
        self, match->root->node, "RotaryEmbedding",
        CAL_NAMES(x->name, cal_match_name(match, "cos"), cal_match_name(match, "sin")));
    cal_attr_set_int(self->model, node, "rotary_embedding_dim", turned);
    return NULL;
}

const cal_pass cal_pass_partial_rotary = {
    .refusal = cal_unless_cpu_decoder,
    .formula = "Concat{axis=-1}(turned, rest);"
               "turned = RotaryEmbedding{interleaved=0 rotary_embedding_dim=0}(first, cos, sin);"
               "first = Slice(x, ...); rest = Slice(x, ...)",
    .rewrite = rewrite_partial,
};
