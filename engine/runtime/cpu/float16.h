/* Makes the CPU round float16 tensors as a device does.
 *
 * The CPU provider computes a chain of float16 operators in float32 and rounds only at its end, so
 * it hides both their rounding and their overflow. A fence is an operator that passes a tensor on,
 * and that the runtime cannot see through: it has to store the tensor in its declared type. Behind
 * a product, the fence also drops the bits that a device loses by summing in float16. */
#pragma once

#include "engine/graph/model.h"

/* Puts a fence behind each operator that gives a float16 tensor, if there is any. */
void cal_float16_fences_insert(cal_model *model);
