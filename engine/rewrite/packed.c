#include "engine/rewrite/packed.h"

enum { UNGROUPED_BLOCK = 128 };

bool cal_is_block_size(size_t size)
{
    return size >= CAL_LEAST_BLOCK && size <= CAL_MOST_BLOCK && !(size & (size - 1));
}

size_t cal_weight_block_size(const cal_rewriter *self, const cal_layer *layer)
{
    size_t group_size = self->plan->layers[layer->id].weights->spec.group_size;
    size_t size = group_size ? group_size : UNGROUPED_BLOCK;
    while (!group_size && size > CAL_LEAST_BLOCK && size / 2 >= layer->columns)
        size /= 2;
    return size;
}

static bool reads_packed(const cal_rewriter *self, const cal_layer *layer)
{
    const cal_weight_spec *spec = &self->plan->layers[layer->id].weights->spec;
    cal_form form = cal_plan_choice(self->plan, layer)->form;
    int bits = cal_qtype_stored_bits(spec->grid.type);
    return form == CAL_FORM_BLOCKED ||
           (form == CAL_FORM_TABLE && layer->weight->shape.rank == 2 && (bits == 4 || bits == 8) &&
            cal_is_block_size(spec->group_size) && layer->columns % spec->group_size == 0);
}

bool cal_weight_suits_packing(const cal_rewriter *self, const cal_layer *layer)
{
    const cal_layer_plan *planned = self->plan->layers;
    for (const cal_layer *tied = layer->first_tied ? layer->first_tied : layer; tied;
         tied = tied->next_tied)
        if (planned[tied->id].owner == planned[layer->id].owner && !reads_packed(self, tied))
            return false;
    return self->plan->recipe.operators == CAL_OPERATORS_ONNXRUNTIME;
}

static void put_bits(uint8_t *bytes, size_t index, size_t bits, unsigned value)
{
    bytes[index * bits / 8] |= value << index * bits % 8;
}

static cal_grid_tensors store(cal_rewriter *self, const cal_layer *layer, cal_graph *graph)
{
    const cal_weights *weights = self->plan->layers[layer->id].weights;
    size_t bits = (size_t)weights->spec.grid.type->bits, size = cal_weight_block_size(self, layer);
    size_t rows = layer->rows, blocks = (layer->columns - 1) / size + 1;
    size_t row_bytes = blocks * size * bits / 8, zero_bytes = (blocks * bits + 7) / 8;
    unsigned middle = 1U << (bits - 1), shift = weights->spec.grid.type->least < 0 ? middle : 0;
    uint8_t *levels = cal_arena_alloc(self->model->arena, rows, row_bytes);
    uint8_t *zero_points = cal_arena_alloc(self->model->arena, rows, zero_bytes);
    CAL_AUTO cal_qparams *params = cal_alloc(rows * blocks, sizeof *params);
    for (size_t row = 0; row < rows; row++) {
        for (size_t k = 0; k < layer->columns; k++)
            put_bits(levels + row * row_bytes, k, bits,
                     cal_weights_bits(weights, layer, row, k) ^ shift);
        for (size_t block = 0; block < blocks; block++) {
            cal_qparams own = cal_weights_row(weights, row)[weights->slots[block * size]];
            params[row * blocks + block] = own;
            put_bits(zero_points + row * zero_bytes, block, bits, (unsigned)own.zero_point + shift);
        }
    }
    const char *stem = layer->weight->name;
    int64_t count = (int64_t)rows;
    cal_tensor tensors[] = {
        {NULL, CAL_U8, {3, {count, (int64_t)blocks, (int64_t)(size * bits / 8)}}, levels},
        {NULL, CAL_U8, {2, {count, (int64_t)zero_bytes}}, zero_points}};
    cal_grid_tensors grid = {cal_rewriter_constant(self, graph, stem, "quantized", tensors[0]),
                             .zero_points = NULL};
    grid.scales = cal_rewriter_scales(self, graph, stem, params,
                                      (cal_shape){2, {count, (int64_t)blocks}}, weights->halved);
    if (!weights->spec.grid.symmetric)
        grid.zero_points = cal_rewriter_constant(self, graph, stem, "zero_point", tensors[1]);
    return grid;
}

cal_grid_tensors cal_weight_packed(cal_rewriter *self, const cal_layer *layer)
{
    const cal_layer *owner = self->plan->layers[layer->id].owner;
    const char *key = cal_arena_format(self->model->arena, "packed %zu", owner->id);
    if (!cal_map_has(&self->shared, key)) {
        cal_grid_tensors grid = store(self, owner,
                                      layer->first_tied ? self->model->proto->graph
                                                        : cal_rewriter_op(self, layer)->graph);
        cal_map_put(&self->shared, key, cal_arena_copy(self->model->arena, &grid, 1, sizeof grid));
    }
    return *(const cal_grid_tensors *)cal_map_get(&self->shared, key);
}

void cal_rewrite_packed_reader(cal_rewriter *self, const cal_layer *layer, char *op_type)
{
    cal_node *node = cal_rewriter_op(self, layer)->node;
    cal_attr_set_int(self->model, node, "bits",
                     self->plan->layers[layer->id].weights->spec.grid.type->bits);
    cal_attr_set_int(self->model, node, "block_size", (int64_t)cal_weight_block_size(self, layer));
    cal_rewriter_retarget(self, node, op_type);
}
