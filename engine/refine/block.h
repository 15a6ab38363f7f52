/* The rounding problem of one block of a layer's columns: find levels Q whose error E = W - Q makes
 * trace(E' H E) small, where H holds the mean products of the inputs. Private to this folder.
 *
 * Matrices are columns x rows, so that loops over a layer's rows are contiguous. Columns are sorted
 * by rising power. Levels are counted from the zero point. */
#pragma once

#include "engine/ranges/grid.h"

typedef struct {
    const cal_grid *grid;
    size_t columns, rows;
    float *hessian;     /* H, damped; columns x columns */
    float *weights;     /* W */
    float *scales;      /* of each weight */
    float *zero_points; /* of each weight */
    float *levels;      /* Q, over its scale */
    float *targets;     /* the real values that were rounded to give Q, likewise */
} cal_block;

/* Rounds `count` values, given over their scales, to the nearest level. */
void cal_block_round(const cal_grid *grid, const float *targets, const float *zero_points,
                     size_t count, float *levels);

/* Fills levels and targets. */
cal_status cal_block_compensate(cal_block *block, cal_error *err);

/* Improves the levels of an integer grid, starting from the targets. */
cal_status cal_block_learn(cal_block *block, cal_error *err);
