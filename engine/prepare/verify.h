/* Proves on real data that preparing a model did not change what it computes. */
#pragma once

#include "engine/prepare/prepared.h"
#include "engine/runtime/session.h"

/* What the original model gave for one batch. Zero has nothing to compare. */
typedef struct {
    cal_tensors outputs;
    bool rounds; /* to fewer bits than float32 has */
    bool ranks_values;
} cal_reference;

/* Loads a model as it was uploaded, with as little optimisation as it can be loaded with. */
cal_status cal_session_of_upload(const cal_context *context, const cal_model *original,
                                 cal_session **out, cal_error *err);

/* Runs the original, which is loaded and freed within the call. `upload` is the object of that name
 * in engine/tasks/README.md. Leaves *out empty for a model with random operators. */
cal_status cal_reference_run(const cal_context *context, const json_t *upload,
                             const cal_tensors *inputs, cal_reference *out, cal_error *err);
void cal_reference_clear(cal_reference *reference);

/* Fails with preparation_mismatch unless the prepared model gave the same for that batch. */
cal_status cal_reference_check(const cal_reference *reference, const cal_tensors *prepared_outputs,
                               cal_error *err);
