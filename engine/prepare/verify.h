/* Proves on real data that preparing a model did not change what it computes. */
#pragma once

#include "engine/prepare/prepared.h"

/* Runs the original on `inputs` and compares with what the prepared model gave for them, failing
 * with preparation_mismatch. `upload` is the object of that name in docs/workers.md, and `scratch`
 * a folder for an archive's contents. Allows for float16 and for random operators. The original is
 * loaded and freed within the call, so call it before other memory is at its peak. */
cal_status cal_prepared_verify(const json_t *upload, const char *scratch, const cal_limits *limits,
                               const cal_tensors *inputs, const cal_tensors *prepared_outputs,
                               cal_error *err);
