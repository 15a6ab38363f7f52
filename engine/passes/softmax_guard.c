/* PyTorch turns NaN after attention's Softmax into zeros, for a query whose mask is all -inf. That
 * takes longer than the Softmax itself, and does nothing when the mask is finite or absent. */
#include "engine/passes/attention.h"

static const char guard[] =
    "Where(IsNaN(weights), 0, weights); weights = *Softmax(Add?(MatMul(_, _), bias))";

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
    .formula = guard,
    .rewrite = rewrite,
};

/* WebGPU has no IsNaN, so a guard that stays would copy all the weights to the host in each layer.
 * Only NaN differs from itself. */
static const char *compare_with_itself(cal_editor *self, const cal_match *match)
{
    if (!rewrite(self, match))
        return NULL;
    const char *weights = cal_match_name(match, "weights"), *zero = match->root->node->input[1];
    const char *is_number = cal_edit_apply(self, "Equal", CAL_NAMES(weights, weights));
    cal_edit_become(self, match->root->node, "Where", CAL_NAMES(is_number, weights, zero));
    return NULL;
}

static const char *unless_on_device(const cal_pass_job *job)
{
    return job->recipe->target->provider ? NULL : "the target has a kernel for IsNaN";
}

const cal_pass cal_pass_device_guard = {
    .refusal = unless_on_device,
    .formula = guard,
    .rewrite = compare_with_itself,
};
