#include "engine/rewrite/trained.h"

#include "engine/graph/quantizers.h"

static bool is_unsigned_and_symmetric(const cal_op *op)
{
    const cal_value *levels = op->inputs[0], *zero = cal_op_input(op, 2);
    if (!levels->constant || levels->dtype != CAL_U8 || !zero || !zero->constant)
        return false;
    CAL_EACH (point, zero->constant->raw_data.data, zero->constant->raw_data.len)
        if (*point != 128)
            return false;
    return true;
}

/* A trained input may have all eight bits, whichever side the target would take one from. */
static bool becomes_signed(const cal_target *target, const cal_op *op)
{
    bool avoids_overflow =
        target->onnxruntime_cpu && (target->reduce_weights || target->reduce_activations);
    return !avoids_overflow && cal_node_dequantizes(op->node) && is_unsigned_and_symmetric(op);
}

bool cal_trained_can_saturate(const cal_plan *plan)
{
    CAL_EACH (op, plan->network->index->ops, plan->network->index->op_count)
        if (becomes_signed(plan->recipe.target, op))
            return true;
    return false;
}

void cal_rewrite_trained(cal_rewriter *self)
{
    CAL_EACH (op, self->index->ops, self->index->op_count)
        if (becomes_signed(self->plan->recipe.target, op))
            cal_dequantizer_switch_sign(self->model, op);
    CAL_EACH (layer, self->plan->network->layers, self->plan->network->layer_count) {
        const cal_op *weight = layer->trained ? cal_dequantizer_of(layer->op->inputs[1]) : NULL;
        if (weight)
            self->witnesses[layer->id] =
                (weight->inputs[0]->constant ? weight : layer->op)->node->name;
    }
}
