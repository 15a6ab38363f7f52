/* Moves per-channel factors between activations and weights without changing the float result. */
#pragma once

#include "engine/graph/model.h"

/* Applies a record of factors, as a quantize task writes it, to a clone of the prepared model. The
 * result is the float model whose layers the quantized model's layers approximate, name by name. */
cal_status cal_rescale_apply(cal_model *model, const json_t *record, cal_error *err);
