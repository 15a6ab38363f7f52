/* A tap is a custom operator that shows a tensor to a cal_tap_sink while it is in cache. */
#pragma once

#include "engine/graph/model.h"

/* Puts tap i, inline, on the float32 tensor names[i] of a prepared model, in whatever graph
 * defines it. Inputs and outputs keep their names. */
cal_status cal_taps_insert(cal_model *model, const char *const *names, size_t count,
                           cal_error *err);
