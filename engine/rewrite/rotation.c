#include "engine/rewrite/rotation.h"

#include "engine/rewrite/operands.h"

/* Short names, because a decoder has hundreds of these nodes. */
static cal_node *add(cal_rewriter *self, cal_graph *graph, const char *op_type, const char *first,
                     const char *second)
{
    const char *name = cal_model_fresh_name(self->model, "rotation%zu", graph->n_node);
    return cal_graph_add_node(self->model, graph, op_type, CAL_NAMES(first, second), name);
}

/* A constant of the main graph, made once for each key. It copies the values. */
static const char *constant(cal_rewriter *self, const char *kind, size_t number, cal_tensor tensor)
{
    const char *key = cal_arena_format(self->model->arena, "%s%zu", kind, number);
    if (!cal_map_has(&self->shared, key)) {
        tensor.data = cal_arena_copy(self->model->arena, tensor.data, cal_tensor_bytes(&tensor), 1);
        cal_map_put(&self->shared, key,
                    (void *)cal_rewriter_constant(self, self->model->proto->graph, "rotation", key,
                                                  tensor));
    }
    return cal_map_get(&self->shared, key);
}

static cal_node *scale(cal_rewriter *self, cal_graph *graph, const cal_rotation *rotation,
                       const char *name)
{
    cal_tensor factors = {NULL, CAL_F32, {1, {(int64_t)rotation->columns}}, rotation->factors};
    return add(self, graph, "Mul", name, constant(self, "factors", rotation->id, factors));
}

/* A shape for Reshape that keeps `leading` axes, and then has one or two more. */
static const char *keeping(cal_rewriter *self, int leading, int64_t first, int64_t second)
{
    int64_t sizes[CAL_MAX_RANK + 1] = {0};
    sizes[leading] = first;
    sizes[leading + 1] = second;
    const char *kind = cal_arena_format(self->model->arena, "shape%d_%d_", leading, (int)first);
    return constant(self, kind, (size_t)second,
                    (cal_tensor){NULL, CAL_I64, {1, {leading + (second ? 2 : 1)}}, sizes});
}

/* `like` is NULL or a tensor with the same rank. Where that is known, no node has to ask for the
 * shape: when a decoder writes a token, each node costs as much as a small product. */
static const char *mix(cal_rewriter *self, cal_graph *graph, const cal_rotation *rotation,
                       const cal_value *like, const char *name)
{
    if (rotation->side == 1)
        return name;
    int64_t side = (int64_t)rotation->side, columns = (int64_t)rotation->columns;
    int leading = like ? like->shape.rank - 1 : -1;
    bool known = leading >= 0 && leading + 2 <= CAL_MAX_RANK;
    float matrix[CAL_MOST_ROTATION_SIDE * CAL_MOST_ROTATION_SIDE];
    cal_rotation_matrix(rotation->side, matrix);
    cal_node *runs =
        add(self, graph, "Reshape", name,
            known ? keeping(self, leading, columns / side, side) : keeping(self, 0, -1, side));
    cal_tensor hadamard = {NULL, CAL_F32, {2, {side, side}}, matrix};
    cal_node *mixed = add(self, graph, "MatMul", runs->output[0],
                          constant(self, "hadamard", rotation->side, hadamard));
    const char *shape = known ? keeping(self, leading, columns, 0)
                              : add(self, graph, "Shape", name, NULL)->output[0];
    cal_node *whole = add(self, graph, "Reshape", mixed->output[0], shape);
    if (!known && cal_model_opset(self->model) >= 14) /* an input may have no rows */
        cal_attr_set_int(self->model, whole, "allowzero", 1);
    return whole->output[0];
}

/* As a row for a table, or as a column for a product. */
static const char *centre_of(cal_rewriter *self, const cal_layer *layer)
{
    const cal_layer_plan *planned = &self->plan->layers[layer->id];
    cal_shape shape = {layer->plain ? 2 : 1, {(int64_t)layer->columns, 1}};
    return constant(self, layer->plain ? "centre_column" : "centre_row", planned->owner->id,
                    (cal_tensor){NULL, CAL_F32, shape, planned->weights->centre});
}

void cal_rewrite_rotated_input(cal_rewriter *self, const cal_layer *layer)
{
    const cal_weights *weights = self->plan->layers[layer->id].weights;
    if (!weights || !weights->rotation.side || !layer->plain)
        return;
    const cal_rotation *rotation = &weights->rotation;
    const cal_op *op = cal_rewriter_op(self, layer);
    const char *input = op->node->input[0];
    const char *key =
        cal_arena_format(self->model->arena, "%p %zu %s", (void *)op->graph, rotation->id, input);
    if (!cal_map_has(&self->shared, key))
        cal_map_put(&self->shared, key,
                    (void *)mix(self, op->graph, rotation, layer->input,
                                scale(self, op->graph, rotation, input)->output[0]));
    cal_node_set_input(self->model, op->node, 0, cal_map_get(&self->shared, key));
    if (weights->centre)
        cal_rewrite_add_after(
            self, op, cal_rewrite_adder(self, layer),
            add(self, op->graph, "MatMul", op->node->input[0], centre_of(self, layer))->output[0]);
}

cal_node *cal_rewrite_rows_back(cal_rewriter *self, const cal_layer *layer, const char *rows)
{
    const cal_weights *weights = self->plan->layers[layer->id].weights;
    cal_graph *graph = cal_rewriter_op(self, layer)->graph;
    if (weights->centre)
        rows = add(self, graph, "Add", rows, centre_of(self, layer))->output[0];
    return scale(self, graph, &weights->rotation, mix(self, graph, &weights->rotation, NULL, rows));
}
