/* Bias correction: takes out of each layer's bias the mean error that quantizing adds. */
#pragma once

#include "engine/plan/plan.h"
#include "engine/replay/samples.h"
#include "engine/runtime/session.h"

/* The error of the weights alone, at the mean input. It runs nothing. */
void cal_bias_correct_fast(cal_plan *plan);

enum { CAL_BIAS_BATCHES = 48 }; /* enough for a channel's mean */

typedef struct {
    const cal_context *context;
    const cal_samples *samples;
    cal_optimization optimization;
} cal_bias_replay;

/* All the error that reaches each layer, measured with the layers before it already corrected. */
cal_status cal_bias_correct_fully(cal_plan *plan, const cal_bias_replay *replay, cal_error *err);
