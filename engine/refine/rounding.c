#include "engine/refine/rounding.h"

#include "engine/base/parallel.h"
#include "engine/refine/block.h"

#include <cblas.h>
#include <math.h>

enum { TILE = 16 };

typedef struct {
    const cal_layer *layer;
    const cal_rounding_request *request;
    const cal_weights *weights;
    const float *matrix;
    float *levels; /* rows x columns, counted from the zero point */
    const cal_covariance *covariance;
    float *block_errors; /* by block of the covariance and row of its group: the mean error */
} rounder;

/* Spreads a row's scales and zero points over its columns. */
static void spread_params(const cal_weights *weights, size_t row, size_t columns, float *scales,
                          float *zero_points)
{
    const cal_qparams *params = cal_weights_row(weights, row), first = *params;
    for (size_t k = 0; weights->row_params <= 1 && k < columns; k++) {
        scales[k] = first.scale;
        zero_points[k] = (float)first.zero_point;
    }
    for (size_t k = 0; weights->row_params > 1 && k < columns; k++) {
        scales[k] = params[weights->slots[k]].scale;
        zero_points[k] = (float)params[weights->slots[k]].zero_point;
    }
}

static void round_to_nearest(const rounder *self, cal_weights *weights)
{
    const cal_layer *layer = self->layer;
    size_t columns = layer->columns;
    const float *means = self->request->means;
    CAL_AUTO float *scales = cal_alloc(2 * columns, sizeof *scales);
    float *zero_points = scales + columns, *errors = scales;
    weights->mean_errors = means ? cal_alloc(layer->rows, sizeof *weights->mean_errors) : NULL;
    for (size_t row = 0; row < layer->rows; row++) {
        const float *values = self->matrix + row * columns;
        float *levels = self->levels + row * columns;
        spread_params(weights, row, columns, scales, zero_points);
        for (size_t k = 0; k < columns; k++)
            levels[k] = values[k] / scales[k];
        cal_block_round(&weights->spec.grid, levels, zero_points, columns, levels);
        if (!means)
            continue;
        for (size_t k = 0; k < columns; k++)
            errors[k] = levels[k] * scales[k] - values[k];
        weights->mean_errors[row] = cblas_sdot(
            (int)columns, errors, 1, means + row * layer->groups / layer->rows * columns, 1);
    }
}

static size_t row_blocks(const cal_layer *layer)
{
    return (layer->rows / layer->groups - 1) / CAL_BLOCK_ROWS + 1;
}

bool cal_rounding_refits(const cal_covariance *covariance, const cal_weight_spec *spec)
{
    return covariance && spec->clip && spec->group_size && !spec->grid.type->is_float &&
           spec->group_size == covariance->request.run && !(spec->input_scale > 0);
}

/* A block's first row and column in the layer's matrix. */
typedef struct {
    size_t row, column;
} corner;

static void load_block(const rounder *self, corner from, cal_block *block)
{
    size_t rows = block->rows;
    const size_t *order = block->input->order;
    for (size_t tile = 0; tile < rows; tile += TILE)
        for (size_t k = 0; k < block->columns; k++)
            for (size_t i = tile; i < CAL_MIN(tile + TILE, rows); i++)
                block->weights[k * rows + i] =
                    self->matrix[(from.row + i) * self->layer->columns + from.column + order[k]];
    for (size_t k = 0; !block->run && k < block->columns; k++) {
        size_t slot = self->weights->slots[from.column + order[k]];
        for (size_t i = 0; i < rows; i++) {
            cal_qparams params = cal_weights_row(self->weights, from.row + i)[slot];
            block->scales[k * rows + i] = params.scale;
            block->zero_points[k * rows + i] = (float)params.zero_point;
        }
    }
}

static void save_block(const rounder *self, corner to, const cal_block *block)
{
    size_t rows = block->rows;
    const size_t *order = block->input->order;
    const cal_weights *weights = self->weights;
    for (size_t tile = 0; tile < rows; tile += TILE)
        for (size_t k = 0; k < block->columns; k++)
            for (size_t i = tile; i < CAL_MIN(tile + TILE, rows); i++)
                self->levels[(to.row + i) * self->layer->columns + to.column + order[k]] =
                    block->levels[k * rows + i];
    for (size_t k = 0; block->run && k < block->columns; k += block->run)
        for (size_t i = 0, at = k * rows; i < rows; i++, at++)
            weights->params[(to.row + i) * weights->row_params +
                            weights->slots[to.column + order[k]]] =
                (cal_qparams){block->scales[at], (int32_t)block->zero_points[at]};
}

static cal_status round_block(void *user, int thread, size_t index, cal_error *err)
{
    (void)thread;
    const rounder *self = user;
    const cal_layer *layer = self->layer;
    const cal_covariance *covariance = self->covariance;
    const cal_covariance_block *input = &covariance->blocks[index / row_blocks(layer)];
    size_t group_rows = layer->rows / layer->groups,
           before = index % row_blocks(layer) * CAL_BLOCK_ROWS;
    corner place = {input->first / layer->columns * group_rows + before,
                    input->first % layer->columns};
    const cal_weights *weights = self->weights;
    size_t columns = input->columns;
    size_t rows = CAL_MIN(CAL_BLOCK_ROWS, group_rows - before), count = columns * rows;
    CAL_AUTO float *memory = cal_try_alloc(5 * count, sizeof *memory, err);
    if (!memory)
        return CAL_NO_MEMORY;
    cal_block block = {
        .grid = &self->weights->spec.grid,
        .input = input,
        .columns = columns,
        .rows = rows,
        .run = cal_rounding_refits(covariance, &weights->spec) ? covariance->request.run : 0,
        .halved = weights->halved,
        .signed_scales = weights->halved && weights->rotation.side,
        .weights = memory,
        .scales = memory + count,
        .zero_points = memory + 2 * count,
        .levels = memory + 3 * count,
        .targets = memory + 4 * count};
    load_block(self, place, &block);
    CAL_TRY(cal_block_aim(&block, self->request->patches, err));
    CAL_TRY(cal_block_compensate(&block, err));
    if (self->weights->rounding == CAL_ROUNDING_LEARNED)
        CAL_TRY(cal_block_learn(&block, err));
    save_block(self, place, &block);
    float *errors = self->block_errors + (size_t)(input - covariance->blocks) * group_rows + before;
    for (size_t k = 0; k < columns; k++) {
        float mean = covariance->means[input->first + input->order[k]];
        for (size_t i = 0, at = k * rows; i < rows; i++, at++)
            errors[i] += (block.levels[at] * block.scales[at] - block.weights[at]) * mean;
    }
    return CAL_OK;
}

static cal_status round_blocks(const rounder *self, cal_weights *weights, cal_error *err)
{
    const cal_layer *layer = self->layer;
    const cal_covariance *covariance = self->covariance;
    size_t group_rows = layer->rows / layer->groups;
    CAL_AUTO float *errors = cal_alloc(covariance->count * group_rows, sizeof *errors);
    rounder shared = *self;
    shared.block_errors = errors;
    CAL_TRY(cal_parallel_for(CAL_MAX(self->request->threads, 1),
                             covariance->count * row_blocks(layer), round_block, &shared, err));
    weights->mean_errors = cal_alloc(layer->rows, sizeof *weights->mean_errors);
    for (size_t nth = 0; nth < covariance->count; nth++) {
        size_t first_row = covariance->blocks[nth].first / layer->columns * group_rows;
        for (size_t i = 0; i < group_rows; i++)
            weights->mean_errors[first_row + i] += errors[nth * group_rows + i];
    }
    return CAL_OK;
}

/* Writes the weights, moving onto its level each that a QuantizeLinear would not send there.
 * Returns whether any moved. */
static bool move_onto_levels(const rounder *self, float *moved)
{
    cal_grid whole = {.type = self->weights->spec.grid.type};
    size_t columns = self->layer->columns;
    bool any = false;
    for (size_t at = 0; at < self->layer->rows * columns; at++) {
        cal_qparams params =
            cal_weights_row(self->weights, at / columns)[self->weights->slots[at % columns]];
        bool lands = cal_grid_level(&whole, params, self->matrix[at]) ==
                     self->levels[at] + (float)params.zero_point;
        moved[at] = lands ? self->matrix[at] : self->levels[at] * params.scale;
        any |= !lands;
    }
    return any;
}

static void write_values(const rounder *self, float *spare)
{
    const cal_layer *layer = self->layer;
    for (size_t row = 0, at = 0; row < layer->rows; row++) {
        const cal_qparams *params = cal_weights_row(self->weights, row);
        for (size_t k = 0; k < layer->columns; k++, at++)
            spare[at] = self->levels[at] * params[self->weights->slots[k]].scale +
                        (self->weights->centre ? self->weights->centre[k] : 0);
    }
    if (self->weights->rotation.side)
        cal_rotate_weights_back(&self->weights->rotation, spare, layer->rows);
    cal_layer_unfold(layer, spare, self->request->values);
}

static cal_status store(const rounder *self, cal_weights *weights, cal_error *err)
{
    const cal_layer *layer = self->layer;
    const cal_grid *grid = &weights->spec.grid;
    size_t count = layer->rows * layer->columns;
    CAL_AUTO float *spare = cal_try_alloc(count, sizeof *spare, err);
    weights->packed = cal_try_alloc(cal_qtype_packed_bytes(grid->type, count), 1, err);
    if (!spare || !weights->packed)
        return CAL_NO_MEMORY;
    if (self->request->values)
        write_values(self, spare);
    if (self->request->keep_floats && move_onto_levels(self, spare)) {
        weights->unfolded = cal_try_alloc(count, sizeof(float), err);
        if (!weights->unfolded)
            return CAL_NO_MEMORY;
        cal_layer_unfold(layer, spare, weights->unfolded);
    }
    for (size_t row = 0; row < layer->rows && !(grid->symmetric && grid->type->least < 0); row++)
        for (size_t k = 0; k < layer->columns; k++)
            self->levels[row * layer->columns + k] +=
                (float)cal_weights_row(weights, row)[weights->slots[k]].zero_point;
    if (layer->row_axis == 1)
        cal_layer_unfold(layer, self->levels, spare);
    cal_qtype_pack(grid->type, layer->row_axis == 1 ? spare : self->levels, count, weights->packed);
    return CAL_OK;
}

cal_status cal_weights_round(const cal_layer *layer, const cal_rounding_request *request,
                             const float *matrix, cal_weights *weights, cal_error *err)
{
    CAL_AUTO float *levels = cal_try_alloc(layer->rows * layer->columns, sizeof *levels, err);
    if (!levels)
        return CAL_NO_MEMORY;
    rounder self = {layer, request, weights, matrix, levels, request->covariance, NULL};
    weights->rounding = self.covariance ? request->rounding : CAL_ROUNDING_NEAREST;
    if (weights->rounding == CAL_ROUNDING_LEARNED && weights->spec.grid.type->is_float)
        weights->rounding = CAL_ROUNDING_COMPENSATED; /* its levels are not evenly spaced */
    if (self.covariance)
        CAL_TRY(round_blocks(&self, weights, err));
    else
        round_to_nearest(&self, weights);
    return store(&self, weights, err);
}
