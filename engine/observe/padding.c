#include "engine/observe/padding.h"

#include "engine/graph/edit.h"
#include "engine/graph/index.h"

enum { LAST_TOKEN_SLOT = 5 };

/* The model's input whose values, and not only its shape, give the lengths; or NULL. */
static const char *find_counted_mask(const cal_model *model)
{
    CAL_OWNED(cal_index) index = cal_index_create(model);
    CAL_AUTO bool *counts = cal_alloc(index->value_count + 1, sizeof *counts);
    for (size_t id = index->op_count; id-- > 0;) {
        const cal_op *op = &index->ops[id];
        const cal_value *last = cal_op_input(op, LAST_TOKEN_SLOT);
        if (last && cal_equal(op->node->op_type, "GroupQueryAttention"))
            counts[last->id] = true;
        if (!op->outputs[0] || !counts[op->outputs[0]->id] || cal_node_is(op->node, "Shape"))
            continue;
        CAL_EACH (input, op->inputs, op->node->n_input)
            if (*input)
                counts[(*input)->id] = true;
    }
    CAL_EACH (value, index->values, index->value_count)
        if (counts[value->id] && value->is_input && value->shape.rank == 2)
            return value->name;
    return NULL;
}

static bool has_padding_before_token(const cal_tensor *mask)
{
    size_t count = cal_shape_count(&mask->shape), length = (size_t)mask->shape.dims[1];
    for (size_t i = 1; i < count; i++)
        if (i % length && cal_tensor_at(mask, i - 1) == 0 && cal_tensor_at(mask, i) == 1)
            return true;
    return false;
}

cal_status cal_padding_check(const cal_model *model, cal_feed *feed, cal_error *err)
{
    const char *name = find_counted_mask(model);
    for (size_t index = 0; name && index < cal_feed_batch_count(feed); index++) {
        CAL_SCOPED(cal_batch) batch = {0};
        CAL_TRY(cal_feed_read(feed, index, &batch, err));
        const cal_tensor *mask = cal_tensors_find(&batch.inputs, name);
        if (mask && has_padding_before_token(mask))
            return cal_fail(err, CAL_INVALID, "left_padding",
                            "'%.100s' has padding before real tokens in batch %zu, but the model's "
                            "GroupQueryAttention takes the first tokens to be the real ones, and "
                            "would attend to the padding; pad on the right, or not at all",
                            name, index + 1);
    }
    return CAL_OK;
}
