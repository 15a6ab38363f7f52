#include "engine/refine/rounding.h"

#include "engine/refine/block.h"

#include <math.h>

typedef struct {
    const cal_layer *layer;
    const cal_rounding_request *request;
    const cal_weights *weights;
    const float *matrix;
    float *levels; /* rows x columns, counted from the zero point */
} rounder;

typedef struct {
    size_t column; /* within the block */
    float inverse_factor;
    double power;
} ranked_column;

static float factor_of(const rounder *self, size_t column)
{
    const float *factors = self->request->factors;
    return factors ? factors[column / self->layer->kernel] : 1;
}

static void round_to_nearest(const rounder *self)
{
    size_t columns = self->layer->columns;
    const uint32_t *slots = self->weights->slots;
    CAL_AUTO float *zero_points = cal_alloc(columns, sizeof *zero_points);
    for (size_t row = 0; row < self->layer->rows; row++) {
        const cal_qparams *params = cal_weights_row(self->weights, row);
        const float *values = self->matrix + row * columns;
        float *levels = self->levels + row * columns;
        for (size_t k = 0; k < columns; k++) {
            levels[k] = values[k] / params[slots[k]].scale;
            zero_points[k] = (float)params[slots[k]].zero_point;
        }
        cal_block_round(&self->weights->spec.grid, levels, zero_points, columns, levels);
    }
}

static int by_power(const void *left, const void *right)
{
    const ranked_column *a = left, *b = right;
    if (a->power != b->power)
        return a->power < b->power ? -1 : 1;
    return (a->column > b->column) - (a->column < b->column);
}

/* Products from few patches are mostly chance, and fitting them would harm new data. So the fewer
 * there are, the more the diagonal is raised, which tends towards nearest rounding. */
static void fill_hessian(const cal_patch_moments *moments, const float *products,
                         const ranked_column *order, cal_block *block)
{
    size_t columns = block->columns;
    double mean_power = 1e-30;
    for (size_t i = 0; i < columns; i++)
        mean_power += order[i].power / (double)columns;
    double norm = 1 / (mean_power * (double)moments->patches);
    float scarcity = (float)columns / (float)moments->patches;
    for (size_t i = 0; i < columns; i++) {
        for (size_t j = 0; j < columns; j++) {
            size_t a = order[i].column, b = order[j].column;
            double sum = products[CAL_MAX(a, b) * moments->block_columns + CAL_MIN(a, b)];
            block->hessian[i * columns + j] =
                (float)(sum * norm * order[i].inverse_factor * order[j].inverse_factor);
        }
        float *diagonal = &block->hessian[i * columns + i];
        *diagonal += 0.15F * scarcity * *diagonal + 0.005F + 0.05F * scarcity;
    }
}

static cal_status round_block(const rounder *self, size_t group, size_t nth, cal_error *err)
{
    const cal_layer *layer = self->layer;
    const cal_patch_moments *moments = self->request->moments;
    size_t first = nth * moments->block_columns;
    size_t columns = CAL_MIN(moments->block_columns, layer->columns - first);
    size_t rows = layer->rows / layer->groups, count = columns * rows;
    CAL_AUTO ranked_column *order = cal_alloc(columns, sizeof *order);
    for (size_t k = 0; k < columns; k++) {
        size_t column = group * layer->columns + first + k;
        float inverse = 1 / factor_of(self, column);
        order[k] = (ranked_column){k, inverse, moments->squares[column] * inverse * inverse};
    }
    qsort(order, columns, sizeof *order, by_power);

    CAL_AUTO float *memory = cal_try_alloc(5 * count + columns * columns, sizeof *memory, err);
    if (!memory)
        return CAL_NO_MEMORY;
    cal_block block = {.grid = &self->weights->spec.grid,
                       .columns = columns,
                       .rows = rows,
                       .weights = memory,
                       .scales = memory + count,
                       .zero_points = memory + 2 * count,
                       .levels = memory + 3 * count,
                       .targets = memory + 4 * count,
                       .hessian = memory + 5 * count};
    fill_hessian(moments, cal_moments_block(moments, group, nth), order, &block);
    enum { TILE = 16 };
    for (size_t tile = 0; tile < rows; tile += TILE)
        for (size_t k = 0; k < columns; k++)
            for (size_t i = tile; i < CAL_MIN(tile + TILE, rows); i++) {
                size_t row = group * rows + i, column = first + order[k].column;
                cal_qparams params =
                    cal_weights_row(self->weights, row)[self->weights->slots[column]];
                block.weights[k * rows + i] = self->matrix[row * layer->columns + column];
                block.scales[k * rows + i] = params.scale;
                block.zero_points[k * rows + i] = (float)params.zero_point;
            }
    CAL_TRY(cal_block_compensate(&block, err));
    if (self->weights->rounding == CAL_ROUNDING_LEARNED)
        CAL_TRY(cal_block_learn(&block, err));
    for (size_t tile = 0; tile < rows; tile += TILE)
        for (size_t k = 0; k < columns; k++)
            for (size_t i = tile; i < CAL_MIN(tile + TILE, rows); i++)
                self->levels[(group * rows + i) * layer->columns + first + order[k].column] =
                    block.levels[k * rows + i];
    return CAL_OK;
}

/* The mean of each column's input, or NULL. Moments know of padding, which channels do not. */
static float *input_means(const rounder *self)
{
    const cal_layer *layer = self->layer;
    const cal_patch_moments *moments = self->request->moments;
    const cal_tensor_stats *stats = self->request->channel_stats;
    if (!layer->plain || !(moments || (stats && cal_tensor_stats_summary(stats).channels ==
                                                    cal_layer_input_channels(layer))))
        return NULL;
    size_t width = layer->groups * layer->columns;
    float *means = cal_alloc(width, sizeof *means);
    for (size_t k = 0; k < width; k++) {
        double mean = moments ? moments->means[k] / factor_of(self, k)
                              : cal_tensor_stats_channel_mean(stats, k / layer->kernel);
        means[k] = isfinite(mean) ? (float)mean : 0;
    }
    return means;
}

static float *mean_errors(const rounder *self)
{
    const cal_layer *layer = self->layer;
    CAL_AUTO float *means = input_means(self);
    float *errors = means ? cal_alloc(layer->rows, sizeof *errors) : NULL;
    for (size_t row = 0; means && row < layer->rows; row++) {
        const cal_qparams *params = cal_weights_row(self->weights, row);
        const float *mean = means + row * layer->groups / layer->rows * layer->columns;
        double sum = 0;
        for (size_t k = 0, at = row * layer->columns; k < layer->columns; k++, at++)
            sum += (self->levels[at] * params[self->weights->slots[k]].scale - self->matrix[at]) *
                   mean[k];
        errors[row] = (float)sum;
    }
    return errors;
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

static cal_status store(const rounder *self, cal_weights *weights, cal_error *err)
{
    const cal_layer *layer = self->layer;
    const cal_grid *grid = &weights->spec.grid;
    size_t count = layer->rows * layer->columns;
    CAL_AUTO float *spare = cal_try_alloc(count, sizeof *spare, err);
    weights->packed = cal_try_alloc(cal_qtype_packed_bytes(grid->type, count), 1, err);
    if (!spare || !weights->packed)
        return CAL_NO_MEMORY;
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
    rounder self = {layer, request, weights, matrix, levels};
    weights->rounding = request->moments ? request->rounding : CAL_ROUNDING_NEAREST;
    if (weights->rounding == CAL_ROUNDING_LEARNED && weights->spec.grid.type->is_float)
        weights->rounding = CAL_ROUNDING_COMPENSATED; /* its levels are not evenly spaced */
    if (weights->rounding == CAL_ROUNDING_NEAREST || !request->moments)
        round_to_nearest(&self);
    else
        for (size_t group = 0; group < layer->groups; group++)
            for (size_t nth = 0; nth < request->moments->blocks_per_group; nth++)
                CAL_TRY(round_block(&self, group, nth, err));
    weights->mean_errors = mean_errors(&self);
    return store(&self, weights, err);
}
