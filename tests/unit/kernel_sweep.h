/* Compares a kernel set with the scalar one at every short length and alignment. It needs no test
 * library, so that it also builds for another CPU. */
#pragma once

#include "engine/kernels/kernels.h"

#include <stdbool.h>

/* Prints the first difference, with the seed. */
bool kernels_match_scalar(const cal_kernels *kernels, unsigned seed);
