/* The first and second moments of the patches that plain layers multiply. */
#pragma once

#include "engine/refine/patches.h"

/* Rounding draws about this many patches for a layer. */
enum { CAL_WANTED_PATCHES = 3072 };

/* Sums over the patches. Columns count through all of a layer's groups. Products are kept within
 * blocks of neighbouring columns only, which bounds their cost and keeps a kernel's positions
 * together.
 *
 * A transformer gives a few tokens values hundreds of times the others', which would be all that
 * the products show. So a dense layer's patches are tempered: one that is far longer than the
 * median is shrunk before it is added to `tempered` and `products`. */
typedef struct {
    size_t patches;
    size_t block_columns, blocks_per_group;
    double *sums, *squares, *tempered; /* by column; the last are squares too */
    float *peaks;                      /* by column: the largest magnitude in half of the patches */
    float *products;   /* by block, in the lower triangle; NULL if they are not collected */
    size_t size_bytes; /* of all the arrays, which lie in one block from `sums` on */
} cal_patch_moments;

/* Blocks have at most about `most_columns`. Clear *out on failure too. */
cal_status cal_moments_open(const cal_layer *layer, size_t most_columns, bool products,
                            cal_patch_moments *out, cal_error *err);
void cal_patch_moments_clear(cal_patch_moments *moments);

/* Adds gathered patches, and leaves them tempered. */
void cal_moments_add(cal_patch_moments *moments, cal_patches *patches);

static inline float *cal_moments_block(const cal_patch_moments *moments, size_t group, size_t block)
{
    size_t side = moments->block_columns;
    return moments->products + (group * moments->blocks_per_group + block) * side * side;
}
