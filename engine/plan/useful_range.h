/* The part of a tensor's range that its readers tell apart. A Relu after a pooling discards all
 * that is negative, and a hard-swish all below -3, so a quantizer need spend no levels there. */
#pragma once

#include "engine/base/grid.h"
#include "engine/graph/index.h"

/* A value beyond either end may be replaced by that end. An end that nothing bounds is infinite. */
cal_range cal_useful_range(const cal_value *value);
