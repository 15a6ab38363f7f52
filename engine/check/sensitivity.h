/* Where a quantized model loses most: each layer's quantization, tried alone in the float model. */
#pragma once

#include "engine/check/judge.h"

typedef struct {
    const cal_context *context;
    const cal_model *reference; /* prepared; its layers pair with the candidate's by node name */
    const cal_model *candidate;
    const cal_samples *samples;
    const cal_metric *metric;
    const char *scored; /* the output that the metric reads */
} cal_sensitivity_request;

/* [{node, type, sqnr_db, rare_sqnr_db, score, drop}], worst first. */
cal_status cal_sensitivity_measure(const cal_sensitivity_request *request, json_t **out,
                                   cal_error *err);
