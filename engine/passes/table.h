/* The passes, in the order in which they run. ROW(name) stands for cal_pass_name, which a file of
 * this folder defines. */
#pragma once

// clang-format off
#define CAL_FLOAT_PASS_TABLE(ROW) \
    ROW(unfuse) \
    ROW(einsum) \
    ROW(layer_norm) \
    ROW(gelu) \
    ROW(hard_swish) \
    ROW(unfused_gelu) \
    ROW(scalars) \
    ROW(device_guard) \
    ROW(clamps) \
    ROW(shared_sizes) \
    ROW(time_convolutions) \
    ROW(cubic_resizes) \
    ROW(usual_shapes) \
    ROW(unread_rows) \
    ROW(skip_padding) \
    /* the end */

#define CAL_FINISHING_PASS_TABLE(ROW) \
    ROW(finished_sizes) \
    ROW(numbers) \
    ROW(swapped_axes) \
    ROW(duplicates) \
    ROW(rms_norm) \
    ROW(rotary) \
    ROW(partial_rotary) \
    ROW(attention) \
    ROW(cache_lengths) \
    ROW(shared_cache) \
    ROW(last_logits) \
    ROW(softmax_guard) \
    ROW(gains) \
    ROW(gated_factors) \
    ROW(merged_products) \
    ROW(scaled_gelu) \
    ROW(shifts) \
    ROW(float16) \
    ROW(packed_constants) \
    ROW(equal_constants) \
    ROW(declarations) \
    ROW(notes) \
    ROW(long_names) \
    /* the end */
// clang-format on
