/* Whether an array's shape suits an input's declared one, and if not, what was probably meant. */
#pragma once

#include "engine/base/tensor.h"

/* For an array that is given to the model as it is. Completes *shape where the file could not
 * spell it: JSON's [] has no inner axes, and a number stands for [1] as well. */
bool cal_shape_fit_verbatim(const cal_shape *declared, cal_shape *shape);

/* For one sample, with or without a batch axis of 1. Makes *shape that of a batch of one. */
bool cal_shape_fit_sample(const cal_shape *declared, cal_shape *shape);

/* The remedy for a misfit, as a clause. `shape` has a batch axis. */
const char *cal_shape_remedy(const cal_shape *declared, const cal_shape *shape);

cal_shape cal_shape_move_axis(const cal_shape *shape, int from, int to);
cal_shape cal_shape_prepend(int64_t length, const cal_shape *shape);
