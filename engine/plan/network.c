#include "engine/plan/network.h"

#include "engine/graph/edit.h"

#include <string.h>

const float *cal_parameter_values(const cal_value *parameter)
{
    return cal_initializer_view(parameter->constant).data;
}

size_t cal_layer_input_channels(const cal_layer *layer)
{
    return layer->groups * layer->columns / layer->kernel;
}

static void describe_conv(cal_layer *layer)
{
    const cal_shape *shape = &layer->weight->shape;
    bool transposed = cal_node_is(layer->op->node, "ConvTranspose");
    int64_t groups = cal_attr_int(layer->op->node, "group", 1);
    if (shape->rank < 3 || groups < 1 || shape->dims[0] % groups != 0) {
        layer->obstacle = "its weight's shape does not fit its groups";
        return;
    }
    layer->row_axis = transposed;
    layer->input_channel_axis = !transposed;
    layer->groups = (size_t)groups;
    layer->kernel = cal_shape_count(shape) / (size_t)(shape->dims[0] * shape->dims[1]);
    layer->output_channels = (size_t)(transposed ? shape->dims[1] * groups : shape->dims[0]);
    layer->output_axis = 1;
    layer->plain = !transposed;
}

static void describe_dense(cal_layer *layer)
{
    const cal_node *node = layer->op->node;
    if (layer->weight->shape.rank != 2)
        return;
    bool on_right = layer->weight_slot == 1;
    bool transposed = cal_attr_int(node, on_right ? "transB" : "transA", 0) != 0;
    layer->row_axis = on_right != transposed;
    layer->input_channel_axis = !layer->row_axis;
    if (!on_right || cal_attr_float(node, "alpha", 1) != 1)
        return;
    layer->output_channels = (size_t)layer->weight->shape.dims[layer->row_axis];
    layer->output_axis = -1;
    layer->plain = layer->input_axis != 0;
}

static bool is_bias(const cal_layer *layer, const cal_value *value)
{
    return cal_is_parameter(value) && value->shape.rank > 0 &&
           cal_shape_count(&value->shape) == layer->output_channels &&
           (size_t)value->shape.dims[value->shape.rank - 1] == layer->output_channels;
}

static void find_bias(cal_layer *layer)
{
    const cal_op *op = layer->op;
    layer->takes_bias = layer->output_axis != 0;
    layer->bias_op = op;
    layer->bias_slot = 2;
    if (!cal_node_is(op->node, "MatMul")) {
        const cal_value *addend = cal_op_input(op, 2);
        layer->takes_bias &= cal_attr_float(op->node, "beta", 1) == 1;
        layer->takes_bias &= !addend || is_bias(layer, addend);
        layer->bias = layer->takes_bias ? addend : NULL;
        return;
    }
    const cal_op *add = cal_value_sole_reader(layer->result);
    if (!layer->takes_bias || !add || !cal_node_is(add->node, "Add") || add->graph != op->graph)
        return;
    size_t slot = add->inputs[0] == layer->result;
    const cal_value *addend = cal_op_input(add, slot);
    if (is_bias(layer, addend) && addend->shape.rank <= CAL_MAX(layer->result->shape.rank, 1)) {
        layer->bias = addend;
        layer->bias_op = add;
        layer->bias_slot = slot;
        layer->result = add->outputs[0];
    }
}

static cal_layer describe(const cal_op *op)
{
    const cal_value *left = cal_op_input(op, 0), *right = cal_op_input(op, 1);
    cal_layer layer = {.op = op,
                       .is_conv = cal_node_is_any(op->node, CAL_NAMES("Conv", "ConvTranspose")),
                       .input = left,
                       .result = op->outputs[0],
                       .row_axis = -1,
                       .input_channel_axis = -1,
                       .groups = 1,
                       .kernel = 1};
    if (cal_is_activation(left) && !cal_attr_int(op->node, "transA", 0))
        layer.input_axis = layer.is_conv ? 1 : -1;
    if (cal_is_activation(left) && cal_is_activation(right)) {
        layer.obstacle = layer.is_conv ? "its weight is computed at run time" : NULL;
        return layer;
    }
    if (cal_is_activation(left) && cal_is_parameter(right)) {
        layer.weight = right;
        layer.weight_slot = 1;
    } else if (cal_is_parameter(left) && cal_is_activation(right) && !layer.is_conv) {
        layer.weight = left;
        layer.input = right;
    } else {
        layer.obstacle = "it does not multiply a float32 activation";
        return layer;
    }
    (layer.is_conv ? describe_conv : describe_dense)(&layer);
    layer.rows = layer.row_axis < 0 ? 1 : (size_t)layer.weight->shape.dims[layer.row_axis];
    layer.columns = cal_shape_count(&layer.weight->shape) / layer.rows;
    find_bias(&layer);
    return layer;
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
        if (network->roles[op->id] == CAL_ROLE_LAYER)
            CAL_PUSH(network->layers, network->layer_count, describe(op));
    }
    CAL_EACH (layer, network->layers, network->layer_count) {
        layer->id = (size_t)(layer - network->layers);
        network->layer_of[layer->op->id] = layer;
    }
    return network;
}

void cal_network_free(cal_network *network)
{
    if (!network)
        return;
    cal_index_free(network->index);
    free(network->roles);
    free(network->layers);
    free(network->layer_of);
    free(network);
}

const cal_op *cal_network_find_op(const cal_network *network, const char *name)
{
    CAL_EACH (op, network->index->ops, network->index->op_count)
        if (cal_equal(op->node->name, name))
            return op;
    return NULL;
}

bool cal_layer_weighs_values(const cal_layer *layer)
{
    if (layer->weight || layer->obstacle)
        return false;
    /* Exporters put casts, head masks and guards against NaN between the two. */
    const cal_op *op = layer->input->producer;
    while (op && (cal_role_of(op) == CAL_ROLE_RESHAPE ||
                  cal_node_is_any(op->node, CAL_NAMES("Cast", "Mul", "Where")))) {
        const cal_value *data = cal_op_input(op, cal_node_is(op->node, "Where") ? 2 : 0);
        op = data ? data->producer : NULL;
    }
    return op && cal_node_is(op->node, "Softmax");
}

/* Turns [first][second][inner] into [second][first][inner], in tiles that stay in cache. */
static void swap_axes(const float *from, float *to, size_t first, size_t second, size_t inner)
{
    enum { TILE = 16 };
    if (first == 1 || second == 1) {
        memcpy(to, from, first * second * inner * sizeof *to);
        return;
    }
    for (size_t tile = 0; tile < first; tile += TILE)
        for (size_t j = 0; j < second; j++)
            for (size_t k = 0; k < inner; k++)
                for (size_t i = tile; i < CAL_MIN(tile + TILE, first); i++)
                    to[(j * first + i) * inner + k] = from[(i * second + j) * inner + k];
}

static size_t count_before_rows(const cal_layer *layer)
{
    return layer->row_axis == 1 ? (size_t)layer->weight->shape.dims[0] : 1;
}

cal_status cal_layer_matrix(const cal_layer *layer, cal_matrix *out, cal_error *err)
{
    *out = (cal_matrix){cal_parameter_values(layer->weight), NULL};
    size_t outer = count_before_rows(layer);
    if (outer == 1)
        return CAL_OK;
    out->copy = cal_try_alloc(layer->rows * layer->columns, sizeof *out->copy, err);
    if (!out->copy)
        return CAL_NO_MEMORY;
    swap_axes(out->values, out->copy, outer, layer->rows, layer->columns / outer);
    out->values = out->copy;
    return CAL_OK;
}

void cal_matrix_clear(cal_matrix *matrix)
{
    free(matrix->copy);
}

void cal_layer_unfold(const cal_layer *layer, const float *matrix, float *tensor)
{
    size_t outer = count_before_rows(layer);
    swap_axes(matrix, tensor, layer->rows, outer, layer->columns / outer);
}
