/* Finds how large a model's tensors are in one run. */
#pragma once

#include "engine/builder/inputs.h"
#include "engine/price/workload.h"
#include "engine/replay/samples.h"

/* Of one sample, from the statistics and the declared shapes, without running anything. */
double cal_survey_multiply_adds(const cal_inputs *inputs);

/* The weights of the dense layers if those do most of the work, and else 0. */
double cal_survey_dense_weights(const cal_inputs *inputs);

/* Whether those are so many that rounding them takes longer than running the samples. Such a job
 * estimates what a smaller one measures or tries. */
bool cal_survey_is_large(const cal_inputs *inputs);
/* Whether the products that compensated rounding needs fit in memory for all layers at once. */
bool cal_survey_holds_products(const cal_inputs *inputs);

/* Shape inference seldom follows the Reshapes of attention, so sizes are seen in a run if there
 * are samples. */
cal_status cal_survey(const cal_inputs *inputs, const cal_samples *samples, cal_workload *out,
                      cal_error *err);
