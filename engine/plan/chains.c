#include "engine/plan/chains.h"

#include "engine/plan/scope.h"

static const cal_op *follower(const cal_op *op)
{
    const cal_op *reader = op->outputs[0] ? cal_value_sole_reader(op->outputs[0]) : NULL;
    return reader && reader->graph == op->graph ? reader : NULL;
}

static cal_status link_group(const cal_network *network, const json_t *folded, const json_t *group,
                             const cal_op **next, cal_error *err)
{
    const cal_op *last = NULL;
    for (size_t i = 0; i < json_array_size(group); i++) {
        const char *name = json_string_value(json_array_get(group, i));
        const cal_op *op = NULL;
        CAL_TRY(cal_scope_find_node(network, folded, "fuse", name, &op, err));
        if (!op || op == last)
            continue; /* preparation has folded it already */
        while (last && next[last->id] && next[last->id] != op)
            last = next[last->id];
        bool is_layer = network->roles[op->id] == CAL_ROLE_LAYER;
        if (last ? is_layer || follower(last) != op : !is_layer)
            return cal_fail(err, CAL_INVALID, "not_fusable",
                            "'%s' cannot be fused there: a group is one Conv, ConvTranspose, Gemm "
                            "or MatMul, then nodes that each alone read the one before",
                            name);
        if (last)
            next[last->id] = op;
        last = op;
    }
    return CAL_OK;
}

cal_status cal_chains_link(const cal_network *network, const json_t *folded,
                           const cal_recipe *recipe, const cal_layer_choice *choices,
                           const cal_op **next, cal_error *err)
{
    bool gated = recipe->elementwise == CAL_ELEMENTWISE_GATED;
    CAL_EACH (op, network->index->ops, network->index->op_count) {
        const cal_layer *layer = cal_network_qdq_layer(network, op);
        const cal_op *last = op;
        if (layer && layer->bias && layer->bias_op != op && !recipe->target->quantizes_outputs)
            last = next[op->id] = layer->bias_op;
        if (!layer && network->roles[op->id] != CAL_ROLE_CHEAP &&
            !(gated && network->roles[op->id] == CAL_ROLE_GATED))
            continue;
        const cal_op *clamp = follower(last);
        if (recipe->fuse && clamp && cal_is_clamp(clamp) && !choices[clamp->id].excluded &&
            choices[clamp->id].form != CAL_FORM_FLOAT)
            next[last->id] = clamp;
    }
    for (size_t i = 0; i < json_array_size(recipe->fuse_groups); i++)
        CAL_TRY(link_group(network, folded, json_array_get(recipe->fuse_groups, i), next, err));
    return CAL_OK;
}
