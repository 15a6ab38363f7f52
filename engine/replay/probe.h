/* Replays samples through a model and shows chosen tensors to a callback. */
#pragma once

#include "engine/replay/samples.h"
#include "engine/runtime/session.h"

typedef struct cal_probe {
    const cal_context *context;
    cal_model *model;
    cal_session *session;
} cal_probe;

/* Called from many threads, but for one batch from one only. A tensor in a loop comes many times,
 * and one in a branch perhaps never. */
typedef void (*cal_probe_visit)(void *user, size_t batch, size_t tap, const cal_tensor *tensor);

/* Borrows the context and the model. Tap i is on names[i]. With `observes` the model is the float
 * one, and runs on the provider that measures. What follows a lone tap is not run. */
cal_status cal_probe_create(const cal_context *context, const cal_model *model,
                            const char *const *names, size_t count, cal_optimization optimization,
                            bool observes, cal_probe **out, cal_error *err);
void cal_probe_free(cal_probe *probe);
CAL_OWNED_TYPE(cal_probe)

cal_status cal_probe_run(cal_probe *probe, const cal_samples *samples, cal_probe_visit visit,
                         void *user, cal_error *err);
