#include "engine/plan/network.h"

#include "engine/graph/edit.h"
#include "engine/graph/quantizers.h"
#include "engine/plan/ties.h"

#define KIND_ADDRESS(name) &cal_kind_##name,
static const cal_kind *const kinds[] = {CAL_KINDS(KIND_ADDRESS)};

static const cal_value *first_result(const cal_op *op)
{
    CAL_EACH (output, op->outputs, op->node->n_output)
        if (*output && ((*output)->use_count || (*output)->is_output))
            return *output;
    return op->outputs[0];
}

/* A weight that is nearly all zeros takes least room if they stay zeros, so nothing may spread
 * rounding errors or other channels over it. */
static bool is_pruned(const cal_layer *layer)
{
    cal_tensor weight = cal_initializer_view(layer->weight->constant);
    return cal_is_mostly_zeros(&weight);
}

/* A product whose weight is on a trained grid, or else both of its activations. */
static bool is_trained(const cal_op *op)
{
    const cal_op *left = cal_dequantizer_of(cal_op_input(op, 0));
    const cal_op *right = cal_dequantizer_of(cal_op_input(op, 1));
    return cal_role_of(op) == CAL_ROLE_LAYER &&
           ((left && right) || (left && left->inputs[0]->constant) ||
            (right && right->inputs[0]->constant));
}

static void note_obstacles(cal_layer *layer)
{
    CAL_EACH (input, layer->op->inputs, layer->obstacle ? layer->op->node->n_input : 0)
        if (*input && (*input)->replaceable)
            layer->obstacle = "it reads an optional input, which a run may replace";
    layer->trained = !layer->weight && is_trained(layer->op);
    if (layer->trained)
        layer->obstacle = "it keeps the quantizers that it was trained with";
}

static void add_layers(cal_network *network, const cal_op *op)
{
    cal_layer found[CAL_MOST_LAYERS];
    CAL_EACH (layer, found, CAL_MOST_LAYERS)
        *layer = (cal_layer){.op = op,
                             .input = cal_op_input(op, 0),
                             .result = first_result(op),
                             .bias_op = op,
                             .bias_slot = 2,
                             .row_axis = -1,
                             .input_channel_axis = -1,
                             .groups = 1,
                             .kernel = 1};
    size_t count = 0;
    for (size_t nth = 0; nth < CAL_COUNT(kinds) && !count; nth++) {
        count = kinds[nth]->describe(op, found);
        CAL_EACH (layer, found, count) {
            layer->kind = kinds[nth];
            layer->plain = layer->plain && !is_pruned(layer);
            note_obstacles(layer);
            layer->id = network->layer_count;
            CAL_PUSH(network->layers, network->layer_count, *layer);
        }
    }
}

cal_network *cal_network_create(const cal_model *model)
{
    cal_network *network = cal_alloc(1, sizeof *network);
    network->model = model;
    cal_index *index = network->index = cal_index_create(model);
    network->roles = cal_alloc(index->op_count, sizeof *network->roles);
    network->layer_of = cal_alloc(index->op_count, sizeof(const cal_layer *));
    CAL_EACH (op, index->ops, index->op_count) {
        network->roles[op->id] = cal_role_of(op);
        network->has_runtime_operators |= cal_equal(op->node->domain, "com.microsoft");
        cal_map_put(&network->ops, op->node->name, op);
        add_layers(network, op);
    }
    for (size_t id = network->layer_count; id-- > 0;)
        network->layer_of[network->layers[id].op->id] = &network->layers[id];
    cal_ties_find(network->layers, network->layer_count);
    return network;
}

void cal_network_free(cal_network *network)
{
    if (!network)
        return;
    cal_index_free(network->index);
    cal_map_clear(&network->ops);
    free(network->roles);
    free(network->layers);
    free(network->layer_of);
    free(network);
}

const cal_op *cal_network_find_op(const cal_network *network, const char *name)
{
    return cal_map_get(&network->ops, name);
}

const cal_layer *cal_network_qdq_layer(const cal_network *network, const cal_op *op)
{
    return network->roles[op->id] == CAL_ROLE_LAYER ? network->layer_of[op->id] : NULL;
}

const cal_layer *cal_network_counterpart(const cal_network *network, const cal_layer *layer)
{
    const cal_layer *first =
        network->layer_of[cal_network_find_op(network, layer->op->node->name)->id];
    size_t nth = 0;
    while (nth < layer->id && (layer - nth - 1)->op == layer->op)
        nth++;
    return first + nth;
}

size_t cal_network_layer_count(const cal_network *network, const cal_op *op)
{
    const cal_layer *first = network->layer_of[op->id];
    size_t count = 0;
    while (first && first->id + count < network->layer_count && first[count].op == op)
        count++;
    return count;
}
