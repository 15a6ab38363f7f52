/* What a fit records of the tensors that enter and leave the model, of any numeric type. */
#pragma once

#include "engine/stats/collect.h"

/* Adds each input's shape and range, and each sample's hash, to `stats`. */
void cal_note_inputs(cal_stats *stats, const cal_tensors *inputs, cal_batch_rows rows);

/* The sum of the samples' hashes, which depends neither on their order nor on their batching. */
cal_u128 cal_hash_samples(const cal_tensors *tensors, cal_batch_rows rows);

typedef struct {
    size_t samples;
    const char *first; /* the first tensor with NaN, inputs before outputs; borrowed */
} cal_nan_finding;

/* The samples that have NaN in an input or an output. */
cal_nan_finding cal_find_nans(const cal_tensors *inputs, const cal_tensors *outputs,
                              cal_batch_rows rows);
