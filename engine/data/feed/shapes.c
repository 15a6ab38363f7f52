#include "engine/data/feed/shapes.h"

#include <string.h>

static bool matches_from(int first_axis, const cal_shape *declared, const cal_shape *shape)
{
    if (declared->rank != shape->rank)
        return declared->rank < 0;
    for (int axis = first_axis; axis < shape->rank; axis++)
        if (declared->dims[axis] >= 0 && declared->dims[axis] != shape->dims[axis])
            return false;
    return true;
}

cal_shape cal_shape_prepend(int64_t length, const cal_shape *shape)
{
    cal_shape longer = {CAL_MIN(shape->rank + 1, CAL_MAX_RANK), {length}};
    memcpy(longer.dims + 1, shape->dims, (size_t)(longer.rank - 1) * sizeof *shape->dims);
    return longer;
}

/* The list's own lengths stand, up to its innermost, empty one. From there on they are the
 * model's, with free ones 0; but a free batch axis is 1 if another can be the empty one. */
static cal_shape complete_empty(const cal_shape *declared, const cal_shape *shape)
{
    cal_shape full = *declared;
    for (int axis = 0; axis < full.rank; axis++)
        full.dims[axis] = axis < shape->rank - 1 ? shape->dims[axis] : CAL_MAX(full.dims[axis], 0);
    if (shape->rank == 1 && declared->dims[0] < 0) {
        full.dims[0] = 1;
        full.dims[0] = cal_shape_count(&full) == 0;
    }
    return full;
}

bool cal_shape_fit_verbatim(const cal_shape *declared, cal_shape *shape)
{
    cal_shape fitted = *shape;
    size_t count = cal_shape_count(shape);
    if (shape->rank > 0 && shape->rank < declared->rank && shape->dims[shape->rank - 1] == 0)
        fitted = complete_empty(declared, shape);
    else if (count == 1 && declared->rank >= 0 && shape->rank + declared->rank == 1)
        fitted = (cal_shape){declared->rank, {1}};
    if (cal_shape_count(&fitted) != count || !matches_from(0, declared, &fitted))
        return false;
    *shape = fitted;
    return true;
}

bool cal_shape_fit_sample(const cal_shape *declared, cal_shape *shape)
{
    bool has_batch_axis = shape->rank == declared->rank && shape->rank > 0 && shape->dims[0] == 1;
    if (!has_batch_axis && shape->rank == CAL_MAX_RANK)
        return false;
    cal_shape batch = has_batch_axis ? *shape : cal_shape_prepend(1, shape);
    if (!matches_from(1, declared, &batch))
        return false;
    *shape = batch;
    return true;
}

cal_shape cal_shape_move_axis(const cal_shape *shape, int from, int to)
{
    cal_shape moved = *shape;
    for (int axis = 0, source = 0; axis < shape->rank; axis++) {
        source += source == from;
        moved.dims[axis] = axis == to ? shape->dims[from] : shape->dims[source++];
    }
    return moved;
}

const char *cal_shape_remedy(const cal_shape *declared, const cal_shape *shape)
{
    int last = shape->rank - 1;
    if (last >= 2 && declared->rank == shape->rank) {
        cal_shape first = cal_shape_move_axis(shape, last, 1),
                  later = cal_shape_move_axis(shape, 1, last);
        bool fits_first = matches_from(1, declared, &first);
        bool fits_last = matches_from(1, declared, &later);
        if (fits_first && (!fits_last || shape->dims[last] <= shape->dims[1]))
            return "the data looks channels-last (NHWC) and the model takes channels-first (NCHW), "
                   "so transpose it, as with np.moveaxis(x, -1, 1)";
        if (fits_last)
            return "the data looks channels-first (NCHW) and the model takes channels-last (NHWC), "
                   "so transpose it, as with np.moveaxis(x, 1, -1)";
    }
    cal_shape batch = cal_shape_prepend(1, shape);
    if (shape->rank < declared->rank && matches_from(1, declared, &batch))
        return "the first axis must count the samples, so if this is one sample, add that axis, as "
               "with x[None]";
    if (shape->rank > declared->rank)
        return "it has too many axes: merge or drop the extra ones, or for whole batches put each "
               "in a file or line of its own and set layout to \"feeds\"";
    return "reshape or resize the data to the input's shape, with the first axis counting samples";
}
