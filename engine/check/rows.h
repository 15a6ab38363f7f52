/* Outputs that list what TopK or NonMaxSuppression chose. Rows with nearly equal scores may swap
 * places, so they are compared by what they hold and not by where they stand. */
#pragma once

#include "engine/check/ratio.h"
#include "engine/graph/model.h"

/* Marks in `listed` the outputs that have a row for each chosen thing. Returns the axis that counts
 * the rows, which is 1 after a batch axis and otherwise 0, or -1 if no output is a list. */
int cal_rows_find(const cal_model *model, const cal_tensors *outputs, bool *listed);

typedef struct {
    const cal_tensor *expected, *actual;
} cal_row_source;

/* Appends to `ordered`, for each source, the candidate's rows as floats in the reference's order.
 * Rows that it lost or invented become noise on all the others. For each of the first `samples`,
 * `found` gets the rows that both have, over the rows of the longer list. */
cal_status cal_rows_match(const cal_row_source *sources, size_t count, int axis, size_t samples,
                          cal_tensors *ordered, cal_ratio *found, cal_error *err);
