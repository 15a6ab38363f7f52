/* Chooses the factors of a dense layer's rotation, and measures what rounding its input would cost
 * with each side of rotation. Thread-safe. */
#pragma once

#include "engine/plan/rotation.h"
#include "engine/refine/moments.h"
#include "engine/rewrite/forms/forms.h"

/* A few rows of a dense layer's input stand for all. The loud ones are the longest that the
 * training samples have, and the unseen ones the longest of the other samples. */
enum { CAL_USUAL_ROWS = 64, CAL_LOUD_ROWS = 64, CAL_UNSEEN_ROWS = 32 };

/* The input in the basis of one rotation. */
typedef struct {
    cal_range range; /* for a stored scale */
    /* The mean square of a value's error. That of a stored scale includes what the unseen rows
     * would have lost to a range that they had not helped to set. */
    double errors[CAL_INPUT_ROUNDINGS];
} cal_basis;

/* It holds no pointers, so that it can be kept as it is. */
typedef struct {
    bool uneven;                         /* as cal_rotation has it */
    cal_basis bases[CAL_ROTATION_SIDES]; /* in the order of cal_rotation_sides */
    float factors[];                     /* by column, and then the same with random signs */
} cal_bases;

size_t cal_bases_size_bytes(size_t columns);

/* `rows` are the usual, the loud and the unseen ones; those that no sample filled are zeros. */
void cal_bases_measure(const cal_patches *patches, const cal_patch_moments *moments,
                       const float *rows, cal_bases *out);

/* `side` is one of cal_rotation_sides. */
const cal_basis *cal_basis_of(const cal_bases *bases, size_t side);
/* It borrows the factors. `layer` is the first of those that share the bases. */
cal_rotation cal_rotation_of(const cal_bases *bases, const cal_layer *layer, size_t side);
