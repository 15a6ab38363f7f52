/* JAX and Keras spell GELU in ways that the runtime does not fuse, so it goes over the values up to
 * nine times. Those spellings become the one operator. */
#include "engine/passes/pass.h"

enum { OPSET_GELU = 20 };

static const char *rewrite(cal_editor *self, const cal_match *match)
{
    const cal_value *x = cal_match_value(match, "x");
    if (!cal_is_activation(x))
        return "its input is not float32";
    cal_node *node = cal_edit_become(self, match->root->node, "Gelu", CAL_NAMES(x->name));
    if (cal_match_value(match, "cube"))
        cal_attr_set_text(self->model, node, "approximate", "tanh");
    self->opset = OPSET_GELU;
    return NULL;
}

static const char *refusal(const cal_pass_job *job)
{
    return job->recipe->target->onnxruntime_cpu ? cal_unless_simplifying(job)
                                                : "the target has fusions of its own";
}

const cal_pass cal_pass_gelu = {
    .refusal = refusal,
    .formula = "Mul(x, Mul(gate, 0.5)) | Mul(Mul(x, 0.5), gate) | Mul(Mul(x, gate), 0.5);"
               "gate = Add(Erf(Mul(x, 0.707107)) | Tanh(Mul(Add(x, cube), 0.797885)), 1);"
               "cube = Mul(x, Mul(x, Mul(x, 0.044715))) | Mul(Mul(x, Mul(x, x)), 0.044715)",
    .rewrite = rewrite,
};
