/* How large and how small the float32 tensors of a model get.
 *
 * Fits observe only the tensors around layers, so a few samples are replayed to see all the others.
 * Where the stored statistics went further than that replay, the tensors that follow are taken to
 * go further by the same factor. */
#pragma once

#include "engine/plan/plan.h"

typedef struct {
    bool seen;
    bool fixed;       /* a constant, or computed from constants alone */
    double peak;      /* the largest magnitude */
    double loudest;   /* the largest root mean square of a row, along the last axis */
    double energy;    /* the sum of squares */
    double subnormal; /* the part of it in values that a device may flush to zero */
    double count;
    cal_shape shape; /* of its largest appearance */
} cal_magnitude;

/* By value of the index, which is the model's and has its types. Without the plan's samples,
 * only constants are seen. The caller frees the array. */
cal_status cal_magnitudes_measure(const cal_plan *plan, const cal_model *model,
                                  const cal_index *index, cal_magnitude **out, cal_error *err);

double cal_magnitude_rms(const cal_magnitude *magnitude);
