/* PyTorch's newer exporter transposes attention's keys between two Reshapes. The runtime takes a
 * plain Transpose into the product that follows, and so copies nothing. */
#include "engine/passes/pieces.h"
#include "engine/passes/refusals.h"

static const char *rewrite(cal_editor *self, const cal_match *match)
{
    const cal_value *x = cal_match_value(match, "x"), *flat = cal_match_value(match, "flat");
    const cal_value *result = match->root->outputs[0];
    int rank = cal_edit_sizes(self, x)->shape.count;
    bool swaps = rank > 2 && cal_edit_sizes(self, result)->shape.count == rank;
    int64_t order[CAL_MAX_RANK] = {0};
    for (int axis = 0; swaps && axis < rank; axis++) {
        bool leads = axis < rank - 2;
        order[axis] = leads ? axis : 2 * rank - 3 - axis;
        const char *length = cal_edit_length_key(self, x, axis);
        swaps = cal_equal(length, cal_edit_length_key(self, result, (int)order[axis])) &&
                (leads || cal_equal(length, cal_edit_length_key(self, flat, axis - rank)));
    }
    if (!swaps)
        return "the Reshapes are not known to undo each other";
    cal_node *node = cal_edit_become(self, match->root->node, "Transpose", CAL_NAMES(x->name));
    cal_attr_set_ints(self->model, node, "perm", order, (size_t)rank);
    return NULL;
}

const cal_pass cal_pass_swapped_axes = {
    .refusal = cal_unless_attending,
    .formula = "Reshape(Transpose{perm=0,2,1}(flat), _); flat = Reshape(x, _)",
    .rewrite = rewrite,
};
