/* Each of these adds one sample's floats to the figures that it names. */
#pragma once

#include "engine/check/error_sums.h"

/* CAL_NOISE and CAL_COSINE. `lost_share` of the signal's power is added to the noise. */
void cal_add_distance(cal_error_sums *sums, cal_value_pair values, double lost_share);

/* CAL_ANSWER, of an output without classes. */
void cal_add_answer(cal_error_sums *sums, cal_value_pair values);

/* CAL_RARE_SCORES and CAL_RARE_PEAKS. */
void cal_add_rare(cal_error_sums *sums, cal_value_pair values, cal_axis_layout channels);

/* CAL_SAME_SIDE and the hits. */
void cal_add_threshold(cal_error_sums *sums, cal_value_pair values, cal_axis_layout channels,
                       double threshold);

/* CAL_POOLED_COSINE, of [tokens][width]. */
void cal_add_pooled(cal_error_sums *sums, cal_value_pair values, size_t width);

/* CAL_AREA_NOISE, of [channels][height][width]. */
void cal_add_areas(cal_error_sums *sums, cal_value_pair values, size_t height, size_t width);
