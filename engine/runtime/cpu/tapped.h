/* A session with taps that cost as little as they can.
 *
 * The runtime keeps convolutions' tensors in a blocked layout, but hands a custom operator only
 * row-major ones, converting there and back around each. So it is first asked to optimise the model
 * with the tensors as outputs, and the taps then go into its result, ahead of the conversions. */
#pragma once

#include "engine/runtime/session.h"

typedef struct {
    const char *name;
    bool may_be_blocked;
    /* Set on success. Unless `block` is 0, the tensor arrives as [N][C / block][H][W][block], its
     * second dimension rounded up from `channels` to whole blocks. */
    size_t block, channels;
} cal_tap;

/* The session runs on one thread and borrows the model's weights. Tap i delivers as number i. The
 * optimised model passes through the context's scratch folder; without one, or on a plugin
 * provider, the taps are plain. */
cal_status cal_session_create_tapped(const cal_context *context, const cal_model *model,
                                     cal_tap *taps, size_t count, cal_session **out,
                                     cal_error *err);
