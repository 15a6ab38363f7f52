/* The time of the operators that go once over their values, and of the steps between float and
 * integer tensors. All are nanoseconds in one run. */
#pragma once

#include "engine/price/tables.h"
#include "engine/price/workload.h"

/* For any operator but a layer. Only one that placement can quantize has an `integer` price. */
double cal_price_operator_ns(const cal_prices *prices, const cal_workload *workload,
                             const cal_op *op, bool integer);

/* Quantizing a tensor, or dequantizing it, with the changes of layout that a convolution needs:
 * integer ones want channels last, and float ones the runtime's blocked layout. */
double cal_price_crossing_ns(const cal_prices *prices, const cal_workload *workload,
                             const cal_value *value, bool to_integers);

/* Multiplying by a factor for each channel and, for a side over 1, mixing by a Hadamard matrix. */
double cal_price_rotation_ns(const cal_prices *prices, double values, size_t side);

/* What a model that generates text spends on writing, for a layer with this much work on the
 * prompt. For each token that it writes, it reads all its weights from memory. */
double cal_price_decoding_ns(double multiply_adds, int weight_bits);
