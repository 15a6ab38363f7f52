/* What the daemon needs to know of a recipe. It touches no file and no model. */
#pragma once

#include "engine/base/error.h"

#include <stdbool.h>

typedef struct {
    bool statistics; /* it cannot be done without a fit */
    /* The first explicit option that needs samples to replay, or NULL. A static string. */
    const char *samples_for;
} cal_recipe_needs;

/* Validates every field. `exporting` is true for quantize and false for compute_ranges, which also
 * takes types that ONNX cannot express. */
cal_status cal_recipe_check(const json_t *json, bool exporting, cal_recipe_needs *out,
                            cal_error *err);
