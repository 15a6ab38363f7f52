#include "engine/plan/useful_range.h"

#include "engine/graph/edit.h"
#include "engine/graph/formula.h"
#include "engine/plan/layer.h"
#include "engine/stats/record.h"

enum { MOST_STEPS = 6 };

static const cal_range everything = {-INFINITY, INFINITY};

/* Functions of x that are flat outside a range, or within 1e-4 of flat. */
static const struct {
    const char *formula;
    cal_range range;
} flat_ends[] = {
    {"Sigmoid(x)", {-12, 12}},
    {"Tanh(x)", {-6, 6}},
    {"Erf(x)", {-4, 4}},
    {"HardSwish(x) | Mul(x, *Clip(Add(x, 3), 0, 6))", {-3, INFINITY}},
    {"Mul(x, *Sigmoid(x))", {-12, INFINITY}},
    {"Gelu(x) | Mul(x, *Add(Erf(Div(x, 1.41421)), 1))", {-6, INFINITY}},
};

static cal_range useful_range(const cal_value *value, int steps);

static cal_range hard_sigmoid_range(const cal_node *node)
{
    float slope = cal_attr_float(node, "alpha", 0.2F), shift = cal_attr_float(node, "beta", 0.5F);
    return slope > 0 ? (cal_range){-shift / slope, (1 - shift) / slope} : everything;
}

static float bound_of(const cal_op *clamp, size_t slot, float fallback)
{
    const cal_value *bound = cal_op_input(clamp, slot);
    return bound ? *cal_parameter_values(bound) : fallback;
}

/* For an operator that never gives less for more: what it needs in order to give `after`. */
static cal_range before(const cal_op *op, cal_range after)
{
    const cal_node *node = op->node;
    if (cal_is_clamp(op))
        return (cal_range){
            fmaxf(after.low, bound_of(op, 1, cal_node_is(node, "Relu") ? 0 : -INFINITY)),
            fminf(after.high, bound_of(op, 2, INFINITY))};
    float slope = cal_attr_float(node, "alpha", 0.01F);
    if (cal_node_is(node, "LeakyRelu") && slope > 0 && slope <= 1)
        return (cal_range){fminf(after.low, after.low / slope),
                           fminf(after.high, after.high / slope)};
    cal_match match;
    if (cal_formula_match(
            "Add(_, number(shift)) | Mul(_, number(factor)) | Div(_, number(divisor))", op, NULL,
            &match)) {
        float shift = (float)cal_match_number(&match, "shift", 0);
        float factor =
            (float)(cal_match_number(&match, "factor", 1) / cal_match_number(&match, "divisor", 1));
        return isnormal(factor) && factor > 0
                   ? (cal_range){(after.low - shift) / factor, (after.high - shift) / factor}
                   : everything;
    }
    cal_role role = cal_role_of(op);
    return role == CAL_ROLE_RESHAPE || role == CAL_ROLE_SELECT ? after : everything;
}

static cal_range needed_by(const cal_op *op, const cal_value *value, int steps)
{
    if (cal_role_of(op) == CAL_ROLE_LAYER || op->node->n_output != 1 || !op->outputs[0])
        return everything;
    cal_match match;
    CAL_EACH (row, flat_ends, CAL_COUNT(flat_ends))
        if (cal_formula_match(row->formula, op, NULL, &match) &&
            cal_match_value(&match, "x") == value)
            return row->range;
    if (cal_node_is(op->node, "HardSigmoid"))
        return hard_sigmoid_range(op->node);
    if (cal_formula_match("Mul(x, gate); gate = *HardSigmoid(x)", op, NULL, &match) &&
        cal_match_value(&match, "x") == value)
        return (cal_range){hard_sigmoid_range(cal_match_op(&match, "gate")->node).low, INFINITY};
    return before(op, useful_range(op->outputs[0], steps - 1));
}

static cal_range useful_range(const cal_value *value, int steps)
{
    cal_range range = CAL_EMPTY_RANGE;
    CAL_EACH (use, value->uses, steps && !value->is_output ? value->use_count : 0) {
        if (cal_role_of(use->op) != CAL_ROLE_SHAPE)
            range = cal_range_union(range, needed_by(use->op, value, steps));
        if (range.low == -INFINITY && range.high == INFINITY)
            break;
    }
    return cal_range_is_empty(range) ? everything : range;
}

cal_range cal_useful_range(const cal_value *value)
{
    return useful_range(value, MOST_STEPS);
}
