/* Taps for a model that runs on a device.
 *
 * An inline tap there stops the device, copies its tensor to the host, and copies it back. An
 * outlet is the same tensor as one more output of the model. It is copied once, and read when the
 * run is over and the device is free for another thread's batch. */
#pragma once

#include "engine/graph/model.h"

typedef struct {
    size_t tap;
    size_t output; /* its place among the model's */
} cal_outlet;

/* Turns the taps of the main graph into outlets, in the graph's order. The caller frees them. */
cal_outlet *cal_outlets_replace_taps(cal_model *model, size_t *count);
