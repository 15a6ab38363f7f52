/* One sample and what two models make of it, in forms that a person can look at or listen to. */
#pragma once

#include "engine/base/context.h"
#include "engine/data/feed/feed.h"

/* {inputs, reference_outputs, outputs}, each a list of views of the batch's first sample, as
 * api/openapi.json describes them. `metric` is the evaluation's, which tells what the outputs mean.
 */
cal_status cal_example_describe(const cal_context *context, const char *metric,
                                const cal_tensors *inputs, const cal_tensors *expected,
                                const cal_tensors *actual, json_t **out, cal_error *err);
