/* The error of probabilities before the Softmax or Sigmoid that made them.
 *
 * After it, a few unsure samples hold nearly all the noise, and which model wins is chance. In the
 * logarithms of the odds every sample counts, the unsure ones somewhat more. That error, times the
 * slope that the float model's probabilities have, is the noise to be expected of them. */
#pragma once

#include "engine/check/metric_spec.h"

typedef struct {
    double error, count;  /* the squares of the errors in the log odds, and their weights */
    double slope, signal; /* the squares of p (1 - p), and of p */
} cal_odds_sums;

/* Whether all the judged float outputs are such probabilities. `outputs` are the model's own. */
bool cal_odds_apply(const cal_metric_spec *spec, const cal_model *model,
                    const cal_tensors *outputs);

void cal_odds_add(cal_odds_sums *sums, const cal_metric_spec *spec, const cal_tensors *expected,
                  const cal_tensors *actual);
double cal_odds_noise(const cal_odds_sums *items, size_t count);
