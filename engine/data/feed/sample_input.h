/* What one sample gives to one slot. Thread-safe. */
#pragma once

#include "engine/data/feed/binding.h"

typedef struct {
    const cal_slot *slot;
    const cal_source *source;
    cal_cell cell;
    cal_dtype stored_dtype;
    cal_shape shape; /* of the tensor for a batch of this sample alone */
    bool stacks;     /* `shape` has the batch axis first; otherwise it is the whole tensor */
} cal_sample_input;

/* Checks it against the input's shape. The sample's part must have a column for the slot. */
cal_status cal_sample_input_find(const cal_binding *binding, size_t sample, size_t slot,
                                 cal_sample_input *out, cal_error *err);

/* Writes its values in the slot's type. */
cal_status cal_sample_input_read(const cal_binding *binding, const cal_sample_input *piece,
                                 void *out, cal_error *err);
