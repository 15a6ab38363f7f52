/* The operators that may run in float16. Any other stays float32: it sums without bound, needs
 * exact values, or has no float16 kernel on WebGPU where it has a float32 one. */
#pragma once

#include "engine/graph/index.h"

typedef enum {
    CAL_HALF_MOVES,    /* it selects or rearranges values, and so rounds nothing */
    CAL_HALF_ADDS,     /* a large operand makes a large result */
    CAL_HALF_COMPUTES, /* any other that sums nothing, or sums in float32 */
    CAL_HALF_AVERAGES, /* it sums its first input in float16 */
    CAL_HALF_ATTENDS,  /* it sums products of its first two inputs in float16 */
    CAL_HALF_PRODUCT,  /* so does this, and its result is linear in the first and the addends */
} cal_half_role;

typedef struct {
    const char *const *op_types;
    const char *domain; /* NULL for the default one */
    cal_half_role role;
    unsigned addends;     /* a bit for each input that is only added to something */
    unsigned float_slots; /* a bit for each input that is float32 whatever the operator's type */
} cal_half_operator;

/* NULL if the operator has to stay float32. */
const cal_half_operator *cal_half_operator_of(const cal_op *op);

/* Whether the input has the operator's type. */
bool cal_half_follows(const cal_half_operator *row, const cal_op *op, size_t slot);

/* Whether a small error in its input can change the operator's result altogether, as a phase's or
 * an index's does. */
bool cal_half_needs_exact_input(const cal_op *op);
