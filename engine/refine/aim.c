/* The layers before have left an error in this one's input. The part of it that follows linearly
 * from that input can be taken out by moving the weights, by ridge regression on the patches.
 *
 * A regression also fits chance. So the move is shrunk by the share of its gain that chance alone
 * would have given, after James and Stein (1961). */
#include "engine/refine/block.h"

#include <cblas.h>
#include <string.h>

/* Patches from one sample are alike, so chance gives more than it would to independent ones. */
static const double chance_allowance = 1.5;

static double sum_of_squares(const float *values, size_t count)
{
    return cblas_sdot((int)count, values, 1, values, 1);
}

static void solve(const cal_block *block, enum CBLAS_TRANSPOSE transpose, float *moves)
{
    cblas_strsm(CblasRowMajor, CblasLeft, CblasLower, transpose, CblasUnit, (int)block->columns,
                (int)block->rows, 1, block->input->factor, (int)block->columns, moves,
                (int)block->rows);
}

cal_status cal_block_aim(cal_block *block, const cal_patches *patches, cal_error *err)
{
    const cal_covariance_block *input = block->input;
    size_t columns = block->columns, rows = block->rows, count = patches ? patches->count : 0;
    if (!count || count < 2 * columns || !patches->exact)
        return CAL_OK;
    CAL_AUTO float *missing = cal_try_alloc(count * rows, sizeof *missing, err);
    if (!missing)
        return CAL_NO_MEMORY;
    /* The levels and targets are not in use yet. `unsorted` has the patches' order of columns. */
    float *unsorted = block->levels, *moves = block->targets;
    for (size_t k = 0; k < columns; k++)
        memcpy(unsorted + input->order[k] * rows, block->weights + k * rows, rows * sizeof(float));
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, (int)count, (int)rows, (int)columns, 1,
                patches->exact + input->first, (int)patches->width, unsorted, (int)rows, 0, missing,
                (int)rows);
    cblas_sgemm(CblasRowMajor, CblasTrans, CblasNoTrans, (int)columns, (int)rows, (int)count,
                input->norm, patches->values + input->first, (int)patches->width, missing,
                (int)rows, 0, unsorted, (int)rows);
    for (size_t k = 0; k < columns; k++)
        memcpy(moves + k * rows, unsorted + input->order[k] * rows, rows * sizeof(float));

    solve(block, CblasNoTrans, moves);
    double explained = 0;
    for (size_t k = 0; k < columns; k++) {
        explained += sum_of_squares(moves + k * rows, rows) / input->pivots[k];
        for (size_t i = k * rows; i < (k + 1) * rows; i++)
            moves[i] /= input->pivots[k];
    }
    double rest = sum_of_squares(missing, count * rows) * input->norm - explained;
    double chance = chance_allowance * rest * (double)columns / (double)(count - columns);
    if (!(explained > chance && explained > 0))
        return CAL_OK;
    solve(block, CblasTrans, moves);
    float trust = (float)CAL_MIN(1 - chance / explained, 1);
    cblas_saxpy((int)(columns * rows), trust, moves, 1, block->weights, 1);
    return CAL_OK;
}
