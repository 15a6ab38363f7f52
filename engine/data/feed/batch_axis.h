/* Inputs that do not count samples along their first axis, as a recurrent model's [time, batch,
 * features] does not. Everywhere else in a feed the batch axis is the first: arrays are turned that
 * way as they are bound, and a finished batch is turned back. */
#pragma once

#include "engine/data/feed/binding.h"

/* Whether an array of this shape is laid out like such an input. */
bool cal_batch_axis_matches(const cal_slot *slot, const cal_shape *shape);

/* Replaces each array that is so laid out with a copy in the spill that has a row for each sample.
 */
cal_status cal_batch_axis_bind(cal_binding *binding, cal_bound_table *part, cal_error *err);

/* Moves the tensor's first axis to `axis`. */
cal_status cal_batch_axis_restore(cal_tensor *tensor, int axis, cal_error *err);
