/* The last step for `elementwise: whole_graph`: what an NPU needs beyond quantized activations and
 * layers. */
#include "engine/ranges/searches.h"
#include "engine/rewrite/qdq.h"

#include <math.h>

typedef struct {
    cal_rewriter *rewriter;
    const cal_index *current; /* of the model with its activations and layers rewritten */
    cal_map written;          /* a constant's name and scale, to its dequantized copy */
    cal_error *err;
} finisher;

static const cal_quantizer *quantizer_of(const finisher *self, const cal_value *value)
{
    return value ? self->rewriter->plan->scales->quantizers[value->id] : NULL;
}

/* Empty unless the node reads a float constant there. */
static cal_tensor constant_at(const finisher *self, const cal_node *node, size_t slot)
{
    const char *name = cal_node_input(node, slot);
    const cal_value *value = name ? cal_index_find(self->current, name) : NULL;
    return value && cal_is_parameter(value) ? cal_initializer_view(value->constant)
                                            : (cal_tensor){0};
}

static cal_range range_of(const cal_tensor *constant, float floor)
{
    cal_range range = {0, 0};
    CAL_EACH (value, (const float *)constant->data, cal_shape_count(&constant->shape))
        if (isfinite(fmaxf(*value, floor)))
            range = (cal_range){fminf(range.low, fmaxf(*value, floor)), fmaxf(range.high, *value)};
    return range;
}

static cal_status dequantize_constant(finisher *self, cal_node *node, size_t slot,
                                      const cal_grid *grid, cal_qparams params)
{
    cal_model *model = self->rewriter->model;
    cal_graph *graph = model->proto->graph;
    cal_tensor constant = constant_at(self, node, slot);
    if (!constant.data)
        return CAL_OK;
    const char *key = cal_arena_format(model->arena, "%s %a %d %s", grid->type->name, params.scale,
                                       params.zero_point, constant.name);
    const char *name = cal_map_get(&self->written, key);
    if (!name) {
        size_t count = cal_shape_count(&constant.shape);
        CAL_AUTO float *levels = cal_try_alloc(count, sizeof *levels, self->err);
        void *packed = cal_arena_try_alloc(model->arena, cal_qtype_packed_bytes(grid->type, count),
                                           1, self->err);
        if (!levels || !packed)
            return CAL_NO_MEMORY;
        for (size_t i = 0; i < count; i++)
            levels[i] = cal_grid_level(grid, params, ((const float *)constant.data)[i]);
        cal_qtype_pack(grid->type, levels, count, packed);
        cal_qdq qdq = cal_qdq_open(self->rewriter, graph, constant.name,
                                   &(cal_scaling){.type = grid->type, .params = &params});
        const char *integers =
            cal_rewriter_constant(self->rewriter, graph, constant.name, "quantized",
                                  (cal_tensor){NULL, grid->type->dtype, constant.shape, packed});
        name = cal_model_fresh_name(model, "%s_dequantized", constant.name);
        cal_qdq_add(self->rewriter, &qdq, "DequantizeLinear", integers, name);
        cal_map_put(&self->written, key, (void *)name);
    }
    cal_node_set_input(model, node, slot, name);
    return CAL_OK;
}

/* As for a layer, the gain has 8 bits and the shift is int32 at the product of the scales. */
static cal_status finish_norm(finisher *self, cal_node *node, const cal_value *input)
{
    cal_tensor gain = constant_at(self, node, 1), shift = constant_at(self, node, 2);
    if (!gain.data || !quantizer_of(self, input))
        return CAL_OK;
    float input_scale = quantizer_of(self, input)->params->scale;
    float widest = shift.data ? cal_range_magnitude(range_of(&shift, -INFINITY)) : 0;
    cal_grid grid = {cal_qtype_of(CAL_U8), .eps = widest / input_scale / 0x1p30F};
    cal_qparams params = cal_grid_fit(&grid, range_of(&gain, -INFINITY));
    CAL_TRY(dequantize_constant(self, node, 1, &grid, params));
    grid = (cal_grid){.type = cal_qtype_of(CAL_I32)};
    return dequantize_constant(self, node, 2, &grid, (cal_qparams){params.scale * input_scale, 0});
}

/* Constants take the type of the activations beside them. */
static cal_status finish_operands(finisher *self, const cal_op *op, size_t count)
{
    const cal_placement *placement = self->rewriter->plan->placement;
    const cal_value *end = placement->ops[op->id].end;
    const cal_quantizer *result = quantizer_of(self, end), *beside = result;
    CAL_EACH (input, op->inputs, op->node->n_input)
        beside = beside ? beside : quantizer_of(self, *input);
    /* A mask need go no lower than the results can. */
    float floor = result && placement->values[end->id].masked
                      ? self->rewriter->plan->scales->ranges[end->id]->low
                      : -INFINITY;
    for (size_t slot = 0; beside && slot < count; slot++) {
        cal_tensor constant = constant_at(self, op->node, slot);
        if (!constant.data)
            continue;
        cal_grid grid = {.type = beside->request.grid.type};
        CAL_TRY(dequantize_constant(self, op->node, slot, &grid,
                                    placement->ops[op->id].moves
                                        ? *beside->params
                                        : cal_grid_fit(&grid, range_of(&constant, floor))));
    }
    return CAL_OK;
}

/* Rounds a tensor to a grid, and returns the result. */
static const char *round_to(cal_rewriter *rewriter, const char *name, cal_dtype dtype,
                            cal_qparams params)
{
    cal_model *model = rewriter->model;
    const char *stem = cal_model_fresh_name(model, "%s_%s", name, cal_dtype_name(dtype));
    const char *integers = cal_model_fresh_name(model, "%s_quantized", stem);
    cal_qdq qdq = cal_qdq_open(rewriter, model->proto->graph, stem,
                               &(cal_scaling){.type = cal_qtype_of(dtype), .params = &params});
    cal_qdq_add(rewriter, &qdq, "QuantizeLinear", name, integers);
    cal_qdq_add(rewriter, &qdq, "DequantizeLinear", integers, stem);
    return stem;
}

/* Looks up a table of bytes, and widens the result if the lookup's has 16 bits. */
static const char *look_up(finisher *self, const cal_op *lookup, cal_tensor table,
                           cal_qparams params)
{
    cal_rewriter *rewriter = self->rewriter;
    const char *stem =
        cal_model_fresh_name(rewriter->model, "%s_%s", lookup->inputs[0]->name, table.name);
    const char *rows = cal_model_fresh_name(rewriter->model, "%s_rows", stem);
    cal_qdq qdq = cal_qdq_open(rewriter, lookup->graph, stem,
                               &(cal_scaling){.type = cal_qtype_of(CAL_U8), .params = &params});
    cal_qdq_add(rewriter, &qdq, "DequantizeLinear",
                cal_rewriter_constant(rewriter, lookup->graph, stem, "quantized", table), stem);
    cal_graph_add_node(rewriter->model, lookup->graph, "Gather",
                       CAL_NAMES(stem, lookup->node->input[1]), rows);
    rows = round_to(rewriter, rows, CAL_U8, params);
    if (quantizer_of(self, lookup->outputs[0])->request.grid.type->bits == 8)
        return rows;
    return round_to(rewriter, rows, CAL_U16,
                    (cal_qparams){params.scale / 256, params.zero_point * 256});
}

/* A Gather has one scale. To give each row of an embedding its own in eight bits, the rows and
 * their peaks are looked up apart and multiplied. */
static cal_status finish_table(finisher *self, const cal_op *lookup)
{
    cal_model *model = self->rewriter->model;
    cal_tensor table = constant_at(self, lookup->node, 0);
    size_t rows = (size_t)table.shape.dims[0], width = (size_t)table.shape.dims[1];
    uint8_t *levels = cal_arena_try_alloc(model->arena, rows, width + 1, self->err);
    if (!levels)
        return CAL_NO_MEMORY;
    uint8_t *peaks = levels + rows * width;
    cal_grid grid = {.type = cal_qtype_of(CAL_U8)};
    float step = fmaxf(cal_range_magnitude(range_of(&table, -INFINITY)), 1e-20F) / 255;
    for (size_t i = 0; i < rows; i++) {
        float *values = (float *)table.data + i * width;
        cal_range range =
            range_of(&(cal_tensor){.shape = {1, {(int64_t)width}}, .data = values}, -INFINITY);
        peaks[i] = (uint8_t)fminf(floorf(cal_range_magnitude(range) / step) + 1, 255);
        cal_qparams params = {(float)peaks[i] * step / 127, 128};
        for (size_t k = 0; k < width; k++)
            levels[i * width + k] = (uint8_t)cal_grid_level(&grid, params, values[k]);
    }
    const char *units = look_up(self, lookup, (cal_tensor){"units", CAL_U8, table.shape, levels},
                                (cal_qparams){1.0F / 127, 128});
    const char *sizes =
        look_up(self, lookup, (cal_tensor){"peaks", CAL_U8, {2, {(int64_t)rows, 1}}, peaks},
                (cal_qparams){step, 0});
    lookup->node->op_type = "Mul";
    lookup->node->n_attribute = 0;
    cal_node_set_input(model, lookup->node, 0, units);
    cal_node_set_input(model, lookup->node, 1, sizes);
    return CAL_OK;
}

/* The NPU would do this by itself, unseen by the check. */
static void narrow_second_operand(finisher *self, const cal_op *op)
{
    cal_rewriter *rewriter = self->rewriter;
    const cal_value *operand = op->inputs[1];
    const cal_quantizer *quantizer = quantizer_of(self, operand);
    if (!quantizer || !quantizer_of(self, op->inputs[0]) || quantizer->request.grid.type->bits == 8)
        return;
    cal_grid grid = {.type = cal_qtype_of(CAL_U8)};
    cal_qparams params = cal_grid_fit(&grid, *rewriter->plan->scales->ranges[operand->id]);
    cal_node_set_input(rewriter->model, op->node, 1,
                       round_to(rewriter, op->node->input[1], CAL_U8, params));
}

static cal_status finish(finisher *self, const cal_op *op)
{
    const cal_plan *plan = self->rewriter->plan;
    const cal_op_place *place = &plan->placement->ops[op->id];
    if (!place->quantized || op->graph != self->rewriter->model->proto->graph)
        return CAL_OK;
    if (cal_node_is_any(op->node, CAL_NAMES("LayerNormalization", "InstanceNormalization")))
        return finish_norm(self, op->node, op->inputs[0]);
    if (cal_node_is(op->node, "Gather") && constant_at(self, op->node, 0).shape.rank == 2 &&
        cal_attr_int(op->node, "axis", 0) == 0 &&
        !plan->placement->values[op->outputs[0]->id].masked)
        return finish_table(self, op);
    if (cal_node_is(op->node, "MatMul"))
        narrow_second_operand(self, op);
    return cal_network_qdq_layer(plan->network, op) ? CAL_OK
                                                    : finish_operands(self, op, place->data_inputs);
}

cal_status cal_rewrite_whole_graph(cal_rewriter *rewriter, cal_error *err)
{
    CAL_OWNED(cal_index) current = cal_index_create(rewriter->model);
    finisher self = {rewriter, current, .err = err};
    cal_status status = CAL_OK;
    CAL_EACH (op, rewriter->index->ops, rewriter->index->op_count)
        if (status == CAL_OK)
            status = finish(&self, op);
    cal_map_clear(&self.written);
    return status;
}
