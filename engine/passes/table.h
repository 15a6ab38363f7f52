/* The passes, in the order in which they run. ROW(name) stands for cal_pass_name, which a file of
 * this folder defines. */
#pragma once

// clang-format off
#define CAL_FLOAT_PASS_TABLE(ROW) \
    ROW(unfuse) \
    ROW(einsum) \
    ROW(hard_swish) \
    ROW(scalars) \
    ROW(shared_sizes) \
    /* the end */

#define CAL_FINISHING_PASS_TABLE(ROW) \
    ROW(declarations) \
    /* the end */
// clang-format on
