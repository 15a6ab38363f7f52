/* The float model whose layers and inner tensors a quantized model's approximate. */
#pragma once

#include "engine/graph/model.h"

/* A clone of the prepared model, simplified as far as `quantized` was, and then rescaled by the
 * job's record. `rescaling_path` may be NULL. `quantized` gets back the names that its file
 * has in short. */
cal_status cal_twin_create(const cal_model *prepared, cal_model *quantized,
                           const char *rescaling_path, cal_model **out, cal_error *err);
