/* PyTorch turns NaN after attention's Softmax into zeros, for a query whose mask is all -inf. That
 * takes longer than the Softmax itself, and does nothing when the mask is finite or absent. */
#include "engine/passes/attention.h"

static const char *rewrite(cal_editor *self, const cal_match *match)
{
    const cal_value *bias = cal_match_value(match, "bias");
    if (bias && !cal_mask_is_finite(bias))
        return "the mask may hide all the keys with -inf";
    cal_edit_replace(self, match->root->outputs[0], cal_match_name(match, "weights"));
    return NULL;
}

const cal_pass cal_pass_softmax_guard = {
    .refusal = cal_unless_simplifying,
    .formula = "Where(IsNaN(weights), 0, weights); weights = *Softmax(Add?(MatMul(_, _), bias))",
    .rewrite = rewrite,
};
