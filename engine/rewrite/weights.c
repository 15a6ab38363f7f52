#include "engine/rewrite/weights.h"

#include "engine/plan/kinds/kinds.h"
#include "engine/rewrite/planes.h"

static const cal_layer *owner_of(const cal_rewriter *self, const cal_layer *layer)
{
    return self->plan->layers[layer->id].owner;
}

static const cal_weights *weights_of(const cal_rewriter *self, const cal_layer *layer)
{
    return self->plan->layers[layer->id].weights;
}

/* Every branch can see the main graph. */
static cal_graph *home_of(const cal_rewriter *self, const cal_layer *layer)
{
    return layer->first_tied ? self->model->proto->graph : cal_rewriter_op(self, layer)->graph;
}

/* `views` holds a tensor in the owner's layout, and its transpose once that is asked for. */
static const char *view(cal_rewriter *self, const cal_layer *layer, const char **views, bool flip)
{
    bool transposed = flip != (layer->transposed != owner_of(self, layer)->transposed);
    if (transposed && !views[1])
        views[1] = cal_rewriter_apply(self, home_of(self, layer), "Transpose", "transposed",
                                      CAL_NAMES(views[0]))
                       ->output[0];
    return views[transposed];
}

const char *cal_weight_levels(cal_rewriter *self, const cal_layer *layer, bool flip)
{
    const cal_layer *owner = owner_of(self, layer);
    const cal_weights *weights = weights_of(self, layer);
    const cal_qtype *type = weights->spec.grid.type;
    const char **views = self->stored[owner->id].levels;
    cal_tensor levels = {NULL, type->dtype, owner->shape, weights->packed};
    bool split =
        cal_qtype_stored_bits(type) < type->bits && cal_shape_count(&owner->shape) % 8 == 0;
    if (!views[0])
        views[0] = split ? cal_rewrite_planes(self, home_of(self, layer), type, levels)
                         : cal_rewriter_constant(self, home_of(self, layer), owner->weight->name,
                                                 "quantized", levels);
    self->opset = CAL_MAX(self->opset, type->bits == 16 ? 0 : type->opset);
    return view(self, layer, views, flip);
}

/* Stores the owner's scales and zero points, with the rank of its weight. */
static void store_parameters(cal_rewriter *self, const cal_layer *owner, cal_stored_weight *stored)
{
    const cal_weights *weights = weights_of(self, owner);
    cal_shape shape = cal_weights_shape(weights, owner);
    if (shape.rank == 1) {
        shape = owner->shape;
        for (int axis = 0; axis < shape.rank; axis++)
            shape.dims[axis] = axis == owner->row_axis ? shape.dims[axis] : 1;
    }
    CAL_AUTO cal_qparams *params = cal_weights_laid_out(weights, owner);
    cal_graph *graph = home_of(self, owner);
    const char *stem = owner->weight->name;
    stored->scales[0] = cal_rewriter_scales(self, graph, stem, params, shape, weights->halved);
    CAL_EACH (own, params, cal_shape_count(&shape))
        if (own->zero_point && !stored->zero_points[0])
            stored->zero_points[0] =
                cal_rewriter_zero_points(self, graph, stem, weights->spec.grid.type, params, shape);
}

/* The zero points keep the weight's type. */
static cal_grid_tensors stored_grid(cal_rewriter *self, const cal_layer *layer, bool flip)
{
    const cal_layer *owner = owner_of(self, layer);
    cal_stored_weight *stored = &self->stored[owner->id];
    if (!stored->scales[0])
        store_parameters(self, owner, stored);
    return (cal_grid_tensors){
        cal_weight_levels(self, layer, flip), view(self, layer, stored->scales, flip),
        stored->zero_points[0] ? view(self, layer, stored->zero_points, flip) : NULL};
}

static const char *as_floats(cal_rewriter *self, const cal_layer *layer, const char *name)
{
    return name ? cal_rewriter_cast(self, home_of(self, layer), name, CAL_F32) : NULL;
}

cal_grid_tensors cal_weight_grid(cal_rewriter *self, const cal_layer *layer, bool flip)
{
    cal_grid_tensors grid = stored_grid(self, layer, flip);
    grid.zero_points = as_floats(self, layer, grid.zero_points);
    return grid;
}

/* Repeats each entry along the axis `times` times, up to a length of `count`. Takes NULL. */
static const char *repeat(cal_rewriter *self, cal_graph *graph, const char *name, int axis,
                          size_t times, size_t count)
{
    if (!name)
        return NULL;
    const char *key = cal_arena_format(self->model->arena, "%zu_of_%zu", times, count);
    char *indices = cal_map_get(&self->repeats, key);
    if (!indices) {
        int32_t *values = cal_arena_alloc(self->model->arena, count, sizeof *values);
        for (size_t i = 0; i < count; i++)
            values[i] = (int32_t)(i / times);
        indices = (char *)cal_rewriter_constant(
            self, self->model->proto->graph, "groups", key,
            (cal_tensor){NULL, CAL_I32, {1, {(int64_t)count}}, values});
        cal_map_put(&self->repeats, key, indices);
    }
    cal_node *node = cal_rewriter_apply(self, graph, "Gather", "spread", CAL_NAMES(name, indices));
    cal_attr_set_int(self->model, node, "axis", axis);
    return node->output[0];
}

cal_grid_tensors cal_weight_blocks(cal_rewriter *self, const cal_layer *layer, bool flip,
                                   size_t block_size)
{
    const cal_weights *weights = weights_of(self, layer);
    cal_grid_tensors grid = stored_grid(self, layer, flip);
    if (weights->spec.group_size)
        return grid;
    cal_graph *graph = home_of(self, layer);
    size_t blocks = (layer->columns - 1) / block_size + 1;
    grid.scales = repeat(self, graph, grid.scales, 0, blocks, blocks);
    if (grid.zero_points) /* Gather takes no type under a byte */
        grid.zero_points = cal_rewriter_cast(
            self, graph,
            repeat(self, graph, as_floats(self, layer, grid.zero_points), 0, blocks, blocks),
            weights->spec.grid.type->dtype);
    return grid;
}

cal_node *cal_weight_scale_levels(cal_rewriter *self, cal_graph *graph, const cal_layer *layer,
                                  cal_grid_tensors grid, int axis)
{
    size_t size = weights_of(self, layer)->spec.group_size;
    if (size) {
        size_t channels = (size_t)layer->shape.dims[layer->input_channel_axis];
        grid.scales = repeat(self, graph, grid.scales, axis, size, channels);
        grid.zero_points = repeat(self, graph, grid.zero_points, axis, size, channels);
    }
    if (self->plan->recipe.target->keeps_cast_bytes && layer->kind == &cal_kind_recurrent)
        grid.levels = cal_rewriter_cast(self, graph, grid.levels, CAL_I32);
    const char *values = cal_rewriter_cast(self, graph, grid.levels, CAL_F32);
    if (grid.zero_points)
        values =
            cal_rewriter_apply(self, graph, "Sub", "centred", CAL_NAMES(values, grid.zero_points))
                ->output[0];
    return cal_rewriter_apply(self, graph, "Mul", "scaled", CAL_NAMES(values, grid.scales));
}

/* Adds the scales and zero points that a DequantizeLinear of the layer's weight takes. */
static cal_qdq open_qdq(cal_rewriter *self, cal_graph *graph, const cal_layer *layer)
{
    const cal_weights *weights = weights_of(self, layer);
    CAL_AUTO cal_qparams *params = cal_weights_laid_out(weights, layer);
    cal_scaling scaling = {weights->spec.grid.type, params, cal_weights_shape(weights, layer),
                           cal_weights_axis(weights, layer), weights->spec.group_size};
    return cal_qdq_open(self, graph, layer->weight->name, &scaling);
}

static cal_node *expand(cal_rewriter *self, cal_graph *graph, const cal_layer *owner)
{
    if (!self->plan->recipe.target->only_qdq)
        return cal_weight_scale_levels(self, graph, owner, cal_weight_grid(self, owner, false),
                                       owner->input_channel_axis);
    cal_qdq qdq = open_qdq(self, graph, owner);
    return cal_qdq_add(self, &qdq, "DequantizeLinear", cal_weight_levels(self, owner, false),
                       cal_model_fresh_name(self->model, "%s_dequantized", owner->weight->name));
}

const char *cal_weight_as_floats(cal_rewriter *self, const cal_layer *layer)
{
    const cal_layer *owner = owner_of(self, layer);
    const char **views = self->stored[owner->id].floats;
    cal_graph *graph = home_of(self, layer);
    if (!views[0]) {
        views[0] = expand(self, graph, owner)->output[0];
        if (!cal_shape_equal(&owner->shape, &owner->weight->shape))
            views[0] = cal_rewriter_reshape(self, graph, views[0], &owner->weight->shape);
    }
    return view(self, layer, views, false);
}

const char *cal_weight_rows_as_floats(cal_rewriter *self, const cal_layer *layer, size_t first,
                                      size_t end)
{
    const cal_weights *weights = weights_of(self, layer);
    cal_graph *graph = home_of(self, layer);
    cal_grid_tensors grid = cal_weight_grid(self, layer, false);
    if (weights->spec.grid.type->bits < 8) /* Slice takes whole bytes */
        grid.levels = cal_rewriter_cast(self, graph, grid.levels, CAL_I8);
    const char *starts = cal_graph_add_ints(self->model, graph, &(int64_t){(int64_t)first}, 1);
    const char *ends = cal_graph_add_ints(self->model, graph, &(int64_t){(int64_t)end}, 1);
    const char *axes = cal_graph_add_ints(self->model, graph, &(int64_t){layer->row_axis}, 1);
    const char **tensors[] = {&grid.levels, &grid.scales, &grid.zero_points};
    CAL_EACH (name, tensors, weights->row_params ? CAL_COUNT(tensors) : 1)
        if (**name)
            **name = cal_rewriter_apply(self, graph, "Slice", "rows",
                                        CAL_NAMES(**name, starts, ends, axes))
                         ->output[0];
    return cal_weight_scale_levels(self, graph, layer, grid, layer->input_channel_axis)->output[0];
}

void cal_rewrite_dequantized_weight(cal_rewriter *self, const cal_layer *layer)
{
    const cal_weights *weights = weights_of(self, layer);
    const cal_op *op = cal_rewriter_op(self, layer);
    const char *stem = layer->weight->name;
    cal_qdq qdq = open_qdq(self, op->graph, layer);

    const char *integers = NULL;
    if (self->plan->recipe.fold_quantize) {
        integers = cal_weight_levels(self, layer, false);
    } else {
        cal_tensor tensor = {NULL, CAL_F32, layer->weight->shape, weights->unfolded};
        const char *floats = weights->unfolded
                                 ? cal_rewriter_constant(self, op->graph, stem, "rounded", tensor)
                                 : stem;
        integers = cal_model_fresh_name(self->model, "%s_quantized", stem);
        cal_qdq_add(self, &qdq, "QuantizeLinear", floats, integers);
    }
    const char *name = cal_model_fresh_name(self->model, "%s_dequantized", stem);
    self->witnesses[layer->id] = cal_qdq_add(self, &qdq, "DequantizeLinear", integers, name)->name;
    cal_node_set_input(self->model, op->node, layer->weight_slot, name);
}
