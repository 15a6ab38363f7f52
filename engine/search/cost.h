/* How many multiply-adds each layer does for one sample. */
#pragma once

#include "engine/search/workshop.h"

/* From the statistics and the declared shapes, without running anything. A free dimension that the
 * statistics do not settle counts as 1. */
double cal_cost_estimate_total(const cal_workshop *shop);

/* {layer name: multiply-adds}. Products of two activations are measured on one batch if samples
 * are loaded. */
cal_status cal_cost_measure(const cal_workshop *shop, json_t **out, cal_error *err);

/* The share of them in the layers for which `counts` holds. */
double cal_cost_share(const json_t *costs, const cal_plan *plan,
                      bool (*counts)(const cal_plan *plan, const cal_layer *layer));
