#include "engine/refine/moments.h"

#include "engine/base/sort.h"

#include <cblas.h>
#include <math.h>

enum { MOST_RUN = 256 };
/* The length to which a dense layer's patch is tempered, over the median one's. */
static const double longest_patch = 2;

cal_status cal_moments_open(const cal_layer *layer, size_t most_columns, bool products,
                            cal_patch_moments *out, cal_error *err)
{
    /* Blocks are of one size, and hold whole kernels, groups of weights and Hadamard matrices. */
    size_t columns = layer->columns, width = layer->groups * columns;
    size_t unit = layer->kernel == 1              ? CAL_MIN(columns & -columns, MOST_RUN)
                  : layer->kernel <= most_columns ? layer->kernel
                                                  : 1;
    size_t units = columns / unit, blocks = (units - 1) / CAL_MAX(most_columns / unit, 1) + 1;
    size_t side = ((units - 1) / blocks + 1) * unit;
    *out = (cal_patch_moments){.block_columns = side, .blocks_per_group = (columns - 1) / side + 1};
    size_t product_count = products ? layer->groups * out->blocks_per_group * side * side : 0;
    out->size_bytes = 3 * width * sizeof(double) + (width + product_count) * sizeof(float);
    out->sums = cal_try_alloc(out->size_bytes, 1, err);
    if (!out->sums)
        return CAL_NO_MEMORY;
    out->squares = out->sums + width;
    out->tempered = out->squares + width;
    out->peaks = (void *)(out->tempered + width);
    out->products = products ? out->peaks + width : NULL;
    return CAL_OK;
}

void cal_patch_moments_clear(cal_patch_moments *moments)
{
    free(moments->sums);
}

/* By patch: what it is to be multiplied by. */
static double *find_tempering(const cal_patches *patches)
{
    double *shares = cal_alloc(patches->count, sizeof *shares);
    CAL_AUTO double *sorted = cal_alloc(patches->count, sizeof *sorted);
    for (size_t nth = 0; !patches->layers[0]->is_conv && nth < patches->count; nth++) {
        const float *patch = patches->values + nth * patches->width;
        shares[nth] = sorted[nth] = sqrtf(cblas_sdot((int)patches->width, patch, 1, patch, 1));
    }
    double most = longest_patch * cal_median(sorted, patches->count);
    CAL_EACH (share, shares, patches->count)
        *share = most > 0 && *share > most ? most / *share : 1;
    return shares;
}

void cal_moments_add(cal_patch_moments *moments, cal_patches *patches)
{
    size_t count = patches->count, width = patches->width, side = moments->block_columns;
    if (!count)
        return;
    CAL_AUTO double *shares = find_tempering(patches);
    for (size_t nth = 0; nth < count; nth++) {
        float *patch = patches->values + nth * width;
        double kept = shares[nth] * shares[nth];
        for (size_t k = 0; k < width; k++) {
            double square = (double)patch[k] * patch[k];
            moments->sums[k] += patch[k];
            moments->squares[k] += square;
            moments->tempered[k] += kept * square;
        }
        for (size_t k = 0; 2 * nth < count && k < width; k++)
            moments->peaks[k] = CAL_MAX(moments->peaks[k], fabsf(patch[k]));
        if (kept < 1)
            cblas_sscal((int)width, (float)shares[nth], patch, 1);
        if (kept < 1 && patches->exact)
            cblas_sscal((int)width, (float)shares[nth], patches->exact + nth * width, 1);
    }
    moments->patches += count;
    size_t columns = patches->layers[0]->columns;
    for (size_t group = 0; moments->products && group < width / columns; group++)
        for (size_t first = 0; first < columns; first += side)
            cblas_ssyrk(CblasRowMajor, CblasLower, CblasTrans, (int)CAL_MIN(side, columns - first),
                        (int)count, 1, patches->values + group * columns + first, (int)width, 1,
                        cal_moments_block(moments, group, first / side), (int)side);
}
