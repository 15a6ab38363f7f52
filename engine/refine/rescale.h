/* Moves per-channel factors between activations and weights without changing the float result.
 *
 * A record is an array of sites. Each has `factors`, by channel, and `edits` of the constant that
 * `node` reads at `slot`: its values fall into `groups`, within which the channel changes every
 * `run` values, and each is multiplied by its channel's factor or, with `divide`, divided by it.
 * A site with `mul` also gets a Mul that divides its `tensor` along `axis` for the edited nodes,
 * and gives the result the name in `mul`. */
#pragma once

#include "engine/graph/model.h"

/* Applies a record to a clone of the prepared model. The result is the float model whose layers
 * the quantized model's layers approximate, name by name. */
cal_status cal_rescale_apply(cal_model *model, const json_t *record, cal_error *err);
