/* How far new data lies from what a calibration has seen.
 *
 * A tensor's drift is the factor, less one, by which the new data widens its range; or, given
 * enough samples, by which all of the new data is narrower than an average earlier sample. Ranges
 * are set by extremes, so one bad sample shows however many good ones surround it. */
#pragma once

#include "engine/stats/record.h"

typedef struct {
    const char *name; /* borrowed from the new statistics */
    double drift;
    cal_range before, fit;
} cal_tensor_drift;

enum { CAL_WORST_DRIFTS = 5 };

typedef struct {
    /* The greater of the worst float input's drift and `typical`. One activation's rare outlier is
     * ordinary, but a mistake in the data shows at an input or in most tensors. */
    double score;
    double typical;                           /* the median over activations */
    cal_tensor_drift worst[CAL_WORST_DRIFTS]; /* drifting inputs first */
    size_t worst_count;
} cal_drift;

cal_drift cal_drift_measure(const cal_stats *before, const cal_stats *fit);
