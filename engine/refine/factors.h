/* Chooses a site's factors: SmoothQuant's, cross-layer equalization's, or others of their kind,
 * whichever a model of the quantization noise at the sinks' outputs likes best. Thread-safe. */
#pragma once

#include "engine/plan/stats_lookup.h"
#include "engine/refine/sites.h"
#include "engine/refine/study.h"

typedef struct {
    float *values; /* by channel; NULL when the site was never reached. The caller frees them. */
    double noise_before, noise_after; /* estimates, as ratios to the sinks' signal */
    double alpha;                     /* NAN unless they are SmoothQuant's */
    bool dictated;                    /* by the recipe's alpha */
} cal_factors;

typedef struct {
    const cal_plan *plan; /* placed; an alpha in its recipe is obeyed */
    const cal_study *study;
} cal_factors_request;

cal_status cal_factors_choose(const cal_factors_request *request, const cal_site *site,
                              cal_factors *out, cal_error *err);
