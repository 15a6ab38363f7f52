/* Adds activations to statistics. A collector is working memory for one thread. */
#pragma once

#include "engine/stats/record.h"

typedef struct cal_collector cal_collector;

cal_collector *cal_collector_create(void);
void cal_collector_free(cal_collector *collector);
CAL_OWNED_TYPE(cal_collector)

/* The rows of a batch: real samples, then the repeats that fill a fixed batch size. A tensor whose
 * first axis has that many rows is taken sample by sample, without the repeats; any other is taken
 * whole, as one sample. */
typedef struct {
    size_t samples, repeats;
} cal_batch_rows;

typedef struct {
    const float *values;
    cal_shape shape;
    int channel_axis; /* 1 or -1 for per-channel statistics, 0 for none */
    /* 0 for row-major values. Else they lie as [N][C / block][H][W][block], with C rounded up to
     * whole blocks by padding that is not counted. */
    size_t block;
    /* What is still to be done to the values, padding and repeats included, or NULL. Collecting
     * does it in place, and counts the result. */
    const cal_clamping *clamping;
} cal_activation;

/* Returns the extremes of the finite values, perhaps empty, and leaves logging them to the caller,
 * who knows the order of the batches. */
cal_range cal_collect(cal_collector *collector, cal_tensor_stats *into,
                      const cal_activation *activation, cal_batch_rows rows);
