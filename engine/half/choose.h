/* Which operators and tensors of a model become float16. */
#pragma once

#include "engine/half/magnitudes.h"
#include "engine/half/operators.h"

typedef enum { CAL_WIDTH_OPEN, CAL_WIDTH_16, CAL_WIDTH_32 } cal_width;

typedef struct {
    const cal_half_operator *row; /* NULL if it cannot run in float16 */
    cal_width width;
    /* A float16 product reads its first input and its addends times 2^-exponent, and its result is
     * scaled back in float32. */
    int exponent;
    /* If its values made it float32 or gave it an exponent: which tensor, and why. */
    const cal_value *culprit;
    const char *reason;
} cal_half_choice;

typedef struct {
    const cal_plan *plan;
    const cal_index *index;
    const cal_magnitude *magnitudes;
    bool cache; /* becomes float16. Choosing clears it if it would not fit */
    cal_half_choice *ops;
    bool *stored; /* by value: a weight that the file holds in float16, whoever reads it */
} cal_half_choices;

/* Takes choices that are zero but for the first four fields. No width is left open. */
void cal_half_choose(cal_half_choices *self);
void cal_half_choices_clear(cal_half_choices *self);

/* The width in which a float32 value is made, and that in which an operator reads its input. The
 * second is open where either will do. */
cal_width cal_half_made_in(const cal_half_choices *self, const cal_value *value);
cal_width cal_half_read_in(const cal_half_choices *self, const cal_op *op, size_t slot);

/* The width of an input or output of a graph. */
cal_width cal_half_port_width(const cal_half_choices *self, const cal_value *value);

/* Whether an input of a product is multiplied by 2^-exponent. */
bool cal_half_is_scaled(const cal_half_choice *choice, size_t slot);
