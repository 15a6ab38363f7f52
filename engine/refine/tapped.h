/* Replays samples through a model and shows chosen tensors to a callback. */
#pragma once

#include "engine/check/samples.h"
#include "engine/runtime/session.h"

typedef struct cal_tapped {
    cal_model *model;
    cal_session *session;
} cal_tapped;

/* Called from many threads, but for one batch from one only. A tensor in a loop comes many times,
 * and one in a branch perhaps never. */
typedef void (*cal_tapped_visit)(void *user, size_t batch, size_t tap, const cal_tensor *tensor);

/* Borrows the model. Tap i is on names[i]. With one tap, what follows it is not run. */
cal_status cal_tapped_create(const cal_model *model, const char *const *names, size_t count,
                             cal_optimization optimization, cal_tapped **out, cal_error *err);
void cal_tapped_free(cal_tapped *tapped);
CAL_OWNED_TYPE(cal_tapped)

cal_status cal_tapped_run(cal_tapped *tapped, const cal_samples *samples, int threads,
                          cal_tapped_visit visit, void *user, cal_error *err);
