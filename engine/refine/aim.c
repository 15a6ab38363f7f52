/* The layers before have left an error in this one's input. The part of it that follows linearly
 * from that input can be taken out by moving the weights, by ridge regression on the patches.
 *
 * A regression also fits chance. So each band of the whitened move is shrunk by the share of its
 * gain that chance alone gives, after James and Stein (1961). That is measured on decoys: sums of
 * the same errors with random signs, which no input can explain. */
#include "engine/base/random.h"
#include "engine/refine/block.h"

#include <cblas.h>
#include <string.h>

/* Patches from one sample are alike, so a long run of neighbours shares its signs. */
enum { DECOYS = 16, RUNS = 16, BAND = 64 };

/* Each of the `count` patches has its errors by row, and then room for the decoys. */
static void add_decoys(float *errors, size_t count, size_t rows)
{
    uint64_t seed = 1;
    float signs[CAL_BLOCK_ROWS];
    for (size_t nth = 0; nth < count; nth++, errors += rows + DECOYS) {
        CAL_EACH (sign, signs, nth % (count / RUNS + 1) ? 0 : rows)
            *sign = cal_random_next(&seed) & 1 ? 1 : -1;
        for (size_t i = 0; i < rows; i++)
            errors[rows + i % DECOYS] += signs[i] * errors[i];
    }
}

static void solve(const cal_block *block, enum CBLAS_TRANSPOSE transpose, float *moves)
{
    int width = (int)block->rows + DECOYS;
    cblas_strsm(CblasRowMajor, CblasLeft, CblasLower, transpose, CblasUnit, (int)block->columns,
                width, 1, block->input->factor, (int)block->columns, moves, width);
}

static void shrink_band(const cal_block *block, size_t first, size_t end, float *moves)
{
    size_t rows = block->rows, width = rows + DECOYS;
    const float *pivots = block->input->pivots;
    double gain = 0, chance = 0;
    for (size_t k = first; k < end; k++) {
        const float *own = moves + k * width;
        gain += cblas_sdot((int)rows, own, 1, own, 1) / pivots[k];
        chance += cblas_sdot(DECOYS, own + rows, 1, own + rows, 1) / pivots[k];
    }
    for (size_t k = first; k < end; k++)
        CAL_EACH (move, moves + k * width, width)
            *move = gain > chance ? *move * (float)(1 - chance / gain) / pivots[k] : 0;
}

cal_status cal_block_aim(cal_block *block, const cal_patches *patches, cal_error *err)
{
    const cal_covariance_block *input = block->input;
    size_t columns = block->columns, rows = block->rows, width = rows + DECOYS;
    size_t count = patches && patches->exact ? patches->count : 0;
    if (count < RUNS)
        return CAL_OK;
    CAL_AUTO float *errors = cal_try_alloc((count + 2 * columns) * width, sizeof *errors, err);
    if (!errors)
        return CAL_NO_MEMORY;
    /* `unsorted` has the patches' order of columns. */
    float *unsorted = errors + count * width, *moves = unsorted + columns * width;
    for (size_t k = 0; k < columns; k++)
        memcpy(unsorted + input->order[k] * width, block->weights + k * rows, rows * sizeof(float));
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, (int)count, (int)rows, (int)columns, 1,
                patches->exact + input->first, (int)patches->width, unsorted, (int)width, 0, errors,
                (int)width);
    add_decoys(errors, count, rows);
    cblas_sgemm(CblasRowMajor, CblasTrans, CblasNoTrans, (int)columns, (int)width, (int)count,
                input->norm, patches->values + input->first, (int)patches->width, errors,
                (int)width, 0, unsorted, (int)width);
    for (size_t k = 0; k < columns; k++)
        memcpy(moves + k * width, unsorted + input->order[k] * width, width * sizeof(float));

    solve(block, CblasNoTrans, moves);
    for (size_t first = 0; first < columns; first += BAND)
        shrink_band(block, first, CAL_MIN(first + BAND, columns), moves);
    solve(block, CblasTrans, moves);
    for (size_t k = 0; k < columns; k++)
        cblas_saxpy((int)rows, 1, moves + k * width, 1, block->weights + k * rows, 1);
    return CAL_OK;
}
