/* The rounding problem of one block of a layer's weight: find levels Q whose error E = W - Q makes
 * trace(E' H E) small, where H holds the mean products of the inputs. Private to this folder.
 *
 * Matrices are columns x rows, so that loops over a layer's rows are contiguous. Columns are sorted
 * by rising power. Levels are counted from the zero point. */
#pragma once

#include "engine/base/grid.h"
#include "engine/refine/covariance.h"

/* Rows are rounded apart from each other, this many at once, so that they stay in cache. */
enum { CAL_BLOCK_ROWS = 128 };

typedef struct {
    const cal_grid *grid;
    const cal_covariance_block *input; /* H */
    size_t columns, rows;
    size_t run; /* the columns that share scales which are still to be found, or 0 */
    bool halved, signed_scales; /* those must be float16 values; they may be negative */
    float *weights;             /* W */
    float *scales;              /* of each weight */
    float *zero_points;         /* of each weight */
    float *levels;              /* Q, over its scale */
    float *targets;             /* the real values that were rounded to give Q, likewise */
} cal_block;

/* Rounds `count` values, given over their scales, to the nearest level. */
void cal_block_round(const cal_grid *grid, const float *targets, const float *zero_points,
                     size_t count, float *levels);

/* Moves the weights so that they give the float model's outputs from the quantized one's inputs.
 * `patches` may be NULL; its `exact` holds what the float model's patches have more. */
cal_status cal_block_aim(cal_block *block, const cal_patches *patches, cal_error *err);

/* Finds the scales of one run, whose targets hold its weights plus the feedback so far. */
void cal_block_refit(cal_block *block, size_t first, size_t end);

/* Fills levels and targets. */
cal_status cal_block_compensate(cal_block *block, cal_error *err);

/* Improves the levels of an integer grid, starting from the targets. */
cal_status cal_block_learn(cal_block *block, cal_error *err);
