/* Makes the CPU round float16 tensors as a device does.
 *
 * The CPU provider computes a chain of float16 operators in float32 and rounds only at its end, so
 * it hides both their rounding and their overflow. A fence is an operator that rounds a tensor to
 * float16, in whichever type the runtime holds it. Behind a product, it also drops the bits that a
 * device loses by summing in float16. */
#pragma once

#include "engine/graph/model.h"

/* Puts a fence behind each operator that gives a float16 tensor, if there is any. */
void cal_float16_fences_insert(cal_model *model);
