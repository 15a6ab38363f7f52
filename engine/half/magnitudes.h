/* How large and how small the float32 tensors of a model get.
 *
 * Fits observe only the tensors around layers, so a few samples are replayed to see all the others.
 * Where the stored statistics went further than that replay, the tensors that follow are taken to
 * go further by the same factor. */
#pragma once

#include "engine/half/half.h"

typedef struct {
    bool seen;
    bool fixed;          /* a constant, or computed from constants alone */
    bool has_faint_line; /* a constant matrix with a row or a column that is subnormal as a whole */
    double peak;         /* the largest magnitude */
    double loudest;      /* the largest root mean square of a row, along the last axis */
    double energy;       /* the sum of squares */
    double subnormal;    /* the part of it in values that a device may flush to zero */
    double count;
    cal_shape shape; /* of its largest appearance */
} cal_magnitude;

/* Fills zeroed magnitudes, by value of the index, which is the model's and has its types. If
 * `samples` is NULL, only constants are seen. */
cal_status cal_magnitudes_measure(const cal_context *context, const cal_samples *samples,
                                  const cal_stats_lookup *statistics, const cal_model *model,
                                  const cal_index *index, cal_magnitude *magnitudes,
                                  cal_error *err);

double cal_magnitude_rms(const cal_magnitude *magnitude);
