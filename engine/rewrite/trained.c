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

void cal_rewrite_trained(cal_rewriter *self)
{
    const cal_target *target = self->plan->recipe.target;
    bool may_overflow = target->reduce_weights && target->onnxruntime_cpu;
    CAL_EACH (op, self->index->ops, may_overflow ? 0 : self->index->op_count)
        if (cal_node_dequantizes(op->node) && is_unsigned_and_symmetric(op))
            cal_dequantizer_switch_sign(self->model, op);
    CAL_EACH (layer, self->plan->network->layers, self->plan->network->layer_count) {
        const cal_op *weight = layer->trained ? cal_dequantizer_of(layer->op->inputs[1]) : NULL;
        if (weight)
            self->witnesses[layer->id] =
                (weight->inputs[0]->constant ? weight : layer->op)->node->name;
    }
}
