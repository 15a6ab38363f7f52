#include "engine/plan/rotation.h"

#include "engine/base/memory.h"

#include <cblas.h>
#include <math.h>
#include <string.h>

enum { ROWS_AT_ONCE = 16 };

const size_t cal_rotation_sides[] = {0, 1, 16, 32, CAL_MOST_ROTATION_SIDE};

cal_rotation cal_rotation_copy(const cal_rotation *rotation)
{
    cal_rotation copy = *rotation;
    copy.factors = cal_alloc(copy.columns, sizeof *copy.factors);
    memcpy(copy.factors, rotation->factors, copy.columns * sizeof *copy.factors);
    return copy;
}

void cal_rotation_clear(cal_rotation *rotation)
{
    free(rotation->factors);
    *rotation = (cal_rotation){0};
}

void cal_rotation_matrix(size_t side, float *out)
{
    float entry = 1 / sqrtf((float)side);
    for (size_t at = 0; at < side * side; at++)
        out[at] = __builtin_parityl(at / side & at % side) ? -entry : entry;
}

static void scale_columns(const float *from, const float *factors, size_t columns, size_t count,
                          float *to)
{
    for (size_t at = 0; at < count * columns; at += columns)
        for (size_t k = 0; k < columns; k++)
            to[at + k] = from[at + k] * factors[k];
}

/* With `back`, the factors come after the mixing. */
static void rotate(const cal_rotation *rotation, const float *factors, bool back, float *rows,
                   size_t count)
{
    size_t columns = rotation->columns;
    int side = (int)rotation->side;
    float matrix[CAL_MOST_ROTATION_SIDE * CAL_MOST_ROTATION_SIDE];
    cal_rotation_matrix(rotation->side, matrix);
    CAL_AUTO float *between = cal_alloc(ROWS_AT_ONCE * columns, sizeof *between);
    for (size_t first = 0; first < count; first += ROWS_AT_ONCE) {
        size_t some = CAL_MIN(count - first, ROWS_AT_ONCE);
        float *own = rows + first * columns;
        if (!back)
            scale_columns(own, factors, columns, some, between);
        cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, (int)(some * columns) / side, side,
                    side, 1, back ? own : between, side, matrix, side, 0, back ? between : own,
                    side);
        if (back)
            scale_columns(between, factors, columns, some, own);
    }
}

void cal_rotate_inputs(const cal_rotation *rotation, float *rows, size_t count)
{
    rotate(rotation, rotation->factors, false, rows, count);
}

void cal_rotate_weights(const cal_rotation *rotation, float *rows, size_t count)
{
    CAL_AUTO float *inverses = cal_alloc(rotation->columns, sizeof *inverses);
    for (size_t k = 0; k < rotation->columns; k++)
        inverses[k] = 1 / rotation->factors[k];
    rotate(rotation, inverses, false, rows, count);
}

void cal_rotate_weights_back(const cal_rotation *rotation, float *rows, size_t count)
{
    rotate(rotation, rotation->factors, true, rows, count);
}

float *cal_take_centre(float *rows, size_t count, size_t columns)
{
    const double least_share = 0.15;
    const size_t least_rows = 256;
    CAL_AUTO float *centre = cal_alloc(columns, sizeof *centre);
    double power = 0;
    for (float *row = rows; row < rows + count * columns; row += columns) {
        cblas_saxpy((int)columns, 1 / (float)count, row, 1, centre, 1);
        power += cblas_sdot((int)columns, row, 1, row, 1) / (double)count;
    }
    if (count < least_rows ||
        !(cblas_sdot((int)columns, centre, 1, centre, 1) > least_share * power))
        return NULL;
    for (float *row = rows; row < rows + count * columns; row += columns)
        cblas_saxpy((int)columns, -1, centre, 1, row, 1);
    return CAL_TAKE(centre);
}
