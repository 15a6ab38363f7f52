/* A change of basis between a dense layer's input and its weight, which leaves their product alone.
 * Each input channel is multiplied by a factor, and each run of `side` channels is then mixed by a
 * Hadamard matrix. That spreads the outliers of both over their neighbours, so one scale fits many
 * values (Chee et al., 2023; Ashkboos et al., 2024). */
#pragma once

#include "engine/base/grid.h"

enum { CAL_MOST_ROTATION_SIDE = 64, CAL_ROTATION_SIDES = 5 };

/* Those that a layer may be given, from 0 for no rotation and 1 for the factors alone. A layer
 * whose columns a side does not divide gets the largest power of two that does. */
extern const size_t cal_rotation_sides[CAL_ROTATION_SIDES];

/* Zero is none. */
typedef struct {
    size_t columns, side;
    float *factors;  /* by column; the input's. Their signs are random */
    size_t id;       /* the same for all the layers that share it, and never 0 */
    bool uneven;     /* some rows of the input are far larger than the usual one */
    cal_range range; /* of the rotated input, for a stored scale */
} cal_rotation;

cal_rotation cal_rotation_copy(const cal_rotation *rotation);
void cal_rotation_clear(cal_rotation *rotation);

/* Writes side x side values. The matrix is symmetric, and its own inverse. */
void cal_rotation_matrix(size_t side, float *out);

/* Each changes `count` rows of `columns` values in place. */
void cal_rotate_inputs(const cal_rotation *rotation, float *rows, size_t count);
void cal_rotate_weights(const cal_rotation *rotation, float *rows, size_t count);
void cal_rotate_weights_back(const cal_rotation *rotation, float *rows, size_t count);

/* The rows of a vocabulary lie around a common one, which can hold half of their power. If that is
 * worth a product of its own, takes it from each row and returns it. Otherwise returns NULL. */
float *cal_take_centre(float *rows, size_t count, size_t columns);
