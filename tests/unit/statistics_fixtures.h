/* Seeded values and statistics made of them. */
#pragma once

#include "engine/stats/collect.h"

double draw_unit(uint64_t *seed); /* in [0, 1) */
double draw_normal(uint64_t *seed);

/* One batch of one tensor, logged and counted. Its first axis counts samples. */
void observe_batch(cal_stats *stats, const char *name, const cal_activation *activation);

/* One sample of a tensor called "x". */
cal_stats *stats_of_values(const float *values, size_t count);

/* Whether both would be saved as the same bytes. */
bool stats_are_identical(const cal_stats *a, const cal_stats *b);
