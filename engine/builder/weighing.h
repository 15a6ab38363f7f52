/* Gives a plan's layers their quantized weights. */
#pragma once

#include "engine/builder/float_model.h"

/* Holds the weights that do not depend on the rest of a plan, so that each is made once in a task.
 */
typedef struct cal_weight_cache cal_weight_cache;

/* It serves the rescalings of the network's model too. */
cal_weight_cache *cal_weight_cache_create(const cal_network *network);
void cal_weight_cache_free(cal_weight_cache *cache);

typedef struct {
    const cal_context *context;
    cal_weight_cache *cache;
    const cal_float_model *model; /* the plan's */
    const cal_study *study;       /* NULL when nothing needs it */
    const cal_samples *samples;   /* for sequential rounding (engine/refine/walk.h), or NULL */
    bool rounded;                 /* false for the scales alone */
} cal_weighing;

/* The plan must have its activations' scales. It owns the weights that sequential rounding makes,
 * and borrows the others from the cache. */
cal_status cal_weigh(const cal_weighing *weighing, cal_plan *plan, cal_error *err);
