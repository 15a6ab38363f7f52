/* What users are told of a fit, however it was collected. */
#pragma once

#include "engine/stats/drift.h"

/* {samples, batches, inputs, drift, drift_details, digest, shards, warnings}. `total` includes the
 * fit; a tensor that is empty even there is reported as unreached. */
json_t *cal_fit_summary(const cal_stats *fit, const cal_drift *drift, const cal_stats *total);

/* Fails with drift_exceeded, naming the tensor and its ranges. */
cal_status cal_drift_check(const cal_drift *drift, double max_drift, cal_error *err);

json_t *cal_shard_json(cal_u128 shard); /* 32 hexadecimal digits */
