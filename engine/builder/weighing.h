/* Gives a plan's layers their quantized weights, each of which is made once in a task. */
#pragma once

#include "engine/builder/float_model.h"

typedef struct cal_weight_cache cal_weight_cache;

/* It serves the rescalings of the network's model too. */
cal_weight_cache *cal_weight_cache_create(const cal_network *network);
void cal_weight_cache_free(cal_weight_cache *cache);

typedef struct {
    const cal_context *context;
    cal_weight_cache *cache;
    const cal_float_model *model;  /* the plan's */
    const cal_moment_set *moments; /* NULL when nothing needs them */
    const cal_samples *samples;    /* to walk through the model (sequence.h), or NULL */
    bool rounded;                  /* false for the scales alone */
} cal_weighing;

/* The plan must have its activations' scales. It borrows the weights from the cache. */
cal_status cal_weigh(const cal_weighing *weighing, cal_plan *plan, cal_error *err);
