/* A classifier reads one token of its last layer's result. So whatever works row by row before
 * that, which is most of the layer, gets that one row alone. */
#include "engine/passes/rows.h"

enum { FIRST_ROW = 0, LAST_ROW = -1 };

/* Whether the operator takes this row of its first input and no other. It then does the same to an
 * input that has no other row. */
static bool picks(const cal_op *op, int row)
{
    cal_match match;
    if (cal_formula_match("Gather{axis=-2}(_, number(row))", op, NULL, &match))
        return cal_match_number(&match, "row", 1) == row;
    if (!cal_formula_match("Slice(_, number(row), number(end), number(axis)) |"
                           "Slice(_, number(row), number(end), number(axis), 1)",
                           op, NULL, &match))
        return false;
    double axis = cal_match_number(&match, "axis", 0), end = cal_match_number(&match, "end", 0);
    return cal_match_number(&match, "row", 1) == row &&
           (axis == -2 || axis == op->inputs[0]->shape.rank - 2) &&
           (row == FIRST_ROW ? end == 1 : end >= INT32_MAX);
}

static bool needs_one_row(const bool *region, const cal_value *value, int row)
{
    CAL_EACH (use, value->uses, value->use_count)
        if (!region[use->op->id] && !(use->slot == 0 && picks(use->op, row)))
            return false;
    return !value->is_output;
}

/* Returns how many products the region holds. */
static size_t find_region(const cal_editor *self, int row, bool *region)
{
    size_t products = 0;
    for (size_t id = self->index->op_count; id-- > 0;) {
        const cal_op *op = &self->index->ops[id];
        bool joins = cal_is_activation(op->outputs[0]) && op->outputs[0]->shape.rank >= 3;
        CAL_EACH (output, op->outputs, op->node->n_output)
            joins = joins && (!*output || needs_one_row(region, *output, row));
        CAL_EACH (input, op->inputs, op->node->n_input)
            joins &= !cal_is_activation(*input) || (*input)->shape.rank >= 0;
        region[id] = joins && cal_rows_are_independent(self, op);
        products += region[id] && cal_rows_are_multiplied(op);
    }
    return products;
}

static void narrow(cal_editor *self, const bool *region, const cal_value *value, int row)
{
    cal_shape shape = value->shape;
    shape.dims[shape.rank - 2] = 1;
    if (value->producer && region[value->producer->id]) {
        cal_edit_declare(self, value->name, CAL_F32, &shape);
        return;
    }
    if (!cal_rows_are_read(region, value))
        return;
    const char *end = cal_edit_ints(self, CAL_INTS(row == FIRST_ROW ? 1 : INT64_MAX));
    cal_node *slice = cal_edit_node(self, "Slice",
                                    CAL_NAMES(value->name, cal_edit_ints(self, CAL_INTS(row)), end,
                                              cal_edit_ints(self, CAL_INTS(shape.rank - 2))));
    cal_rows_enter(self, region, value, slice, &shape);
}

static cal_status run(cal_editor *self, cal_error *err)
{
    (void)err;
    const cal_index *index = self->index;
    CAL_AUTO bool *region = cal_alloc(index->op_count + 1, sizeof *region);
    self->reason = "the outputs read more than the first or the last row of each product";
    for (int row = FIRST_ROW; row >= LAST_ROW && !self->rewrites; row--) {
        self->rewrites = find_region(self, row, region);
        CAL_EACH (value, index->values, self->rewrites ? index->value_count : 0)
            if (cal_is_activation(value) && value->shape.rank >= 2)
                narrow(self, region, value, row);
    }
    return CAL_OK;
}

const cal_pass cal_pass_unread_rows = {.refusal = cal_unless_simplifying, .run = run};
