/* Error feedback moves the weights, so scales that were found beforehand fit them less well. This
 * finds a group's scales once all the groups before it are rounded, by trying a few for each row.
 */
#include "engine/refine/block.h"

#include "engine/base/tensor.h"

#include <cblas.h>
#include <math.h>
#include <string.h>

/* Of the extremes. Each gives other levels, for which least squares then finds the scale. */
static const float shares[] = {1.14F, 1.08F, 1.03F, 0.98F, 0.93F, 0.87F};

/* Each array is by row. */
typedef struct {
    float low[CAL_BLOCK_ROWS], high[CAL_BLOCK_ROWS];
    float scales[CAL_BLOCK_ROWS], zero_points[CAL_BLOCK_ROWS], losses[CAL_BLOCK_ROWS];
} candidates;

static float storable(const cal_block *block, float scale)
{
    float size =
        CAL_MAX(CAL_MAX(fabsf(scale), block->grid->eps), block->halved ? 0x1p-24F : 1e-30F);
    if (block->halved)
        size = cal_half_to_float(cal_float_to_half(CAL_MIN(size, 65504)));
    return copysignf(size, scale);
}

/* A symmetric grid has one level more below zero than above. A negative scale gives that level to
 * the side that needs it. */
static void propose(const cal_block *block, float share, candidates *trial)
{
    float least = (float)cal_grid_least(block->grid), most = (float)cal_grid_most(block->grid);
    float middle = floorf((least + most + 1) / 2);
    float below = middle - least + 0.5F, above = most - middle + 0.5F;
    for (size_t i = 0; i < block->rows; i++) {
        float low = trial->low[i], high = trial->high[i];
        float scale = block->signed_scales && high > -low ? -CAL_MAX(high / below, -low / above)
                                                          : CAL_MAX(high / above, -low / below);
        if (!block->grid->symmetric)
            scale = (high - low) / (most - least + 1);
        trial->scales[i] = storable(block, scale * share);
        float centre = (least + most - (low + high) / trial->scales[i]) / 2;
        trial->zero_points[i] =
            block->grid->symmetric ? middle : rintf(CAL_MIN(CAL_MAX(centre, least), most));
    }
}

static void fit_scales(const cal_block *block, const float *values, const float *pivots,
                       size_t count, candidates *trial)
{
    size_t rows = block->rows;
    float inverses[CAL_BLOCK_ROWS], levels[CAL_BLOCK_ROWS];
    float errors[CAL_BLOCK_ROWS] = {0}, squares[CAL_BLOCK_ROWS] = {0};
    for (size_t i = 0; i < rows; i++) {
        inverses[i] = 1 / trial->scales[i];
        trial->losses[i] = 0;
    }
    for (size_t k = 0; k < count; k++, values += rows) {
        for (size_t i = 0; i < rows; i++)
            levels[i] = values[i] * inverses[i];
        cal_block_round(block->grid, levels, trial->zero_points, rows, levels);
        for (size_t i = 0; i < rows; i++) {
            float error = levels[i] * trial->scales[i] - values[i];
            trial->losses[i] += pivots[k] * error * error;
            errors[i] += pivots[k] * levels[i] * error;
            squares[i] += pivots[k] * levels[i] * levels[i];
        }
    }
    for (size_t i = 0; i < rows; i++) {
        float scale =
            storable(block, trial->scales[i] - (squares[i] > 0 ? errors[i] / squares[i] : 0));
        float change = scale - trial->scales[i];
        trial->losses[i] += change * (2 * errors[i] + change * squares[i]);
        trial->scales[i] = scale;
    }
}

void cal_block_refit(cal_block *block, size_t first, size_t end)
{
    size_t rows = block->rows, at = first * rows, count = (end - first) * rows;
    /* What the group's weights would become if it made no error of its own. */
    float *values = block->levels + at;
    for (size_t i = 0; i < count; i++)
        values[i] = block->targets[at + i] - block->weights[at + i];
    cblas_strsm(CblasRowMajor, CblasLeft, CblasLower, CblasTrans, CblasUnit, (int)(end - first),
                (int)rows, 1, block->input->factor + first * (block->columns + 1),
                (int)block->columns, values, (int)rows);
    candidates trial = {0};
    for (size_t k = 0; k < count; k += rows)
        for (size_t i = 0; i < rows; i++) {
            values[k + i] += block->weights[at + k + i];
            trial.low[i] = CAL_MIN(values[k + i], trial.low[i]);
            trial.high[i] = CAL_MAX(values[k + i], trial.high[i]);
        }
    float least[CAL_BLOCK_ROWS], *scales = block->scales + at, *zeros = block->zero_points + at;
    CAL_EACH (share, shares, CAL_COUNT(shares)) {
        propose(block, *share, &trial);
        fit_scales(block, values, block->input->pivots + first, end - first, &trial);
        for (size_t i = 0; i < rows; i++)
            if (share == shares || trial.losses[i] < least[i]) {
                least[i] = trial.losses[i];
                scales[i] = trial.scales[i];
                zeros[i] = trial.zero_points[i];
            }
    }
    for (size_t k = rows; k < count; k += rows) {
        memcpy(scales + k, scales, rows * sizeof *scales);
        memcpy(zeros + k, zeros, rows * sizeof *zeros);
    }
}
