#include "engine/data/feed/feed.h"

#include "engine/base/text.h"
#include "engine/data/feed/batch_axis.h"
#include "engine/data/feed/constants.h"
#include "engine/data/feed/roles.h"
#include "engine/data/feed/sample_input.h"
#include "engine/data/feed/schedule.h"
#include "engine/data/feed/shapes.h"

#include <assert.h>
#include <string.h>

struct cal_feed {
    cal_binding binding;
    cal_schedule schedule;
};

static cal_status read_slot(const cal_feed *feed, size_t batch, size_t slot, cal_tensors *out,
                            cal_error *err)
{
    const cal_schedule *schedule = &feed->schedule;
    cal_sample_input first;
    CAL_TRY(cal_sample_input_find(&feed->binding, cal_schedule_sample(schedule, batch, 0), slot,
                                  &first, err));
    /* A carried input's start comes from the first sample alone: the others need not have one. */
    bool from_each = first.stacks && !first.slot->carried_from;
    size_t samples = from_each ? cal_schedule_batch_samples(schedule, batch) : 1;
    bool filled = first.stacks && schedule->fixed && !first.slot->is_labels;
    size_t rows = filled ? schedule->batch_size : samples;
    cal_shape shape = first.shape;
    if (first.stacks)
        shape.dims[0] = (int64_t)rows;

    cal_tensor *tensor = NULL;
    CAL_TRY(
        cal_tensors_add(out, first.slot->port.name, first.slot->port.dtype, &shape, &tensor, err));
    uint8_t *data = tensor->data;
    size_t row_bytes = cal_tensor_bytes(tensor) / rows;
    CAL_TRY(cal_sample_input_read(&feed->binding, &first, data, err));
    for (size_t row = 1; row < samples; row++) {
        cal_sample_input piece;
        CAL_TRY(cal_sample_input_find(&feed->binding, cal_schedule_sample(schedule, batch, row),
                                      slot, &piece, err));
        assert(cal_shape_equal(&piece.shape, &first.shape));
        CAL_TRY(cal_sample_input_read(&feed->binding, &piece, data + row * row_bytes, err));
    }
    for (size_t row = samples; row < rows && row_bytes > 0; row++)
        memcpy(data + row * row_bytes, data + row % samples * row_bytes, row_bytes);
    return first.stacks ? cal_batch_axis_restore(tensor, first.slot->batch_axis, err) : CAL_OK;
}

/* `inputs` starts with the `data_count` tensors that came from the data. */
static cal_status make_constant(const cal_feed *feed, size_t batch, const cal_slot *slot,
                                size_t data_count, cal_tensors *inputs, cal_error *err)
{
    const cal_schedule *schedule = &feed->schedule;
    size_t rows =
        schedule->fixed ? schedule->batch_size : cal_schedule_batch_samples(schedule, batch);
    cal_constant_context context = {.batch = (int64_t)rows, .carried = slot->carried_from != NULL};
    if (cal_binding_part(&feed->binding, cal_schedule_sample(schedule, batch, 0))->feeds &&
        inputs->items && inputs->items[0].shape.rank > 1)
        context.batch = inputs->items[0].shape.dims[0];
    const cal_tensors data = {inputs->items, data_count};
    cal_shape like;
    CAL_EACH (other, feed->binding.slots, feed->binding.input_count) {
        const cal_tensor *tensor = cal_tensors_find(&data, other->port.name);
        if (tensor && !context.like && !context.carried && slot->port.shape.rank > 0 &&
            cal_shape_equal(&other->port.shape, &slot->port.shape)) {
            like = tensor->shape;
            context.like = &like;
        }
    }
    return cal_constant_make(slot->constant, &slot->port, &context, inputs, err);
}

static void sort_inputs(const cal_feed *feed, cal_tensors *inputs)
{
    cal_tensor *next = inputs->items;
    CAL_EACH (slot, feed->binding.slots, feed->binding.input_count) {
        cal_tensor *found = cal_tensors_find(inputs, slot->port.name);
        if (found && found >= next) {
            cal_tensor displaced = *next;
            *next++ = *found;
            *found = displaced;
        }
    }
}

static cal_status read_batch(const cal_feed *feed, size_t index, cal_batch *out, cal_error *err)
{
    const cal_binding *binding = &feed->binding;
    const cal_bound_table *part =
        cal_binding_part(binding, cal_schedule_sample(&feed->schedule, index, 0));
    for (size_t i = 0; i < binding->slot_count; i++) {
        const cal_slot *slot = &binding->slots[i];
        if (part->sources[i].column && (index == 0 || !slot->carried_from))
            CAL_TRY(read_slot(feed, index, i, slot->is_labels ? &out->labels : &out->inputs, err));
    }
    size_t data_count = out->inputs.count;
    for (size_t i = 0; i < binding->input_count; i++)
        if (!part->sources[i].column && !binding->slots[i].implied &&
            (index == 0 || !binding->slots[i].carried_from))
            CAL_TRY(make_constant(feed, index, &binding->slots[i], data_count, &out->inputs, err));
    for (size_t i = 0; i < binding->input_count; i++)
        if (!part->sources[i].column && binding->slots[i].implied)
            CAL_TRY(cal_roles_make(binding, &binding->slots[i], &out->inputs, err));
    sort_inputs(feed, &out->inputs);
    out->samples = cal_schedule_batch_samples(&feed->schedule, index);
    out->repeats = feed->schedule.fixed ? feed->schedule.batch_size - out->samples : 0;
    return CAL_OK;
}

cal_status cal_feed_read(cal_feed *feed, size_t index, cal_batch *out, cal_error *err)
{
    *out = (cal_batch){0};
    cal_status status = read_batch(feed, index, out, err);
    if (status != CAL_OK)
        cal_batch_clear(out);
    return status;
}

void cal_batch_clear(cal_batch *batch)
{
    CAL_EACH (input, batch->inputs.items, batch->spilled.size_bytes ? batch->inputs.count : 0)
        input->data = NULL;
    cal_mapping_clear(&batch->spilled);
    cal_tensors_clear(&batch->inputs);
    cal_tensors_clear(&batch->outputs);
    cal_tensors_clear(&batch->labels);
    *batch = (cal_batch){0};
}

/* Constants take their shapes from a batch. Building the first checks them, and shows the user
 * what was made of a bare number or of a state that was left out. */
static cal_status try_constants(cal_feed *feed, cal_error *err)
{
    const cal_binding *binding = &feed->binding;
    if (!binding->has_carry && json_object_size(binding->options.constants) == 0)
        return CAL_OK;
    CAL_SCOPED(cal_batch) batch = {0};
    CAL_TRY(cal_feed_read(feed, 0, &batch, err));
    for (size_t i = 0; i < binding->input_count; i++)
        if (binding->slots[i].carried_from && !binding->slots[i].constant &&
            !binding->parts[0].sources[i].column)
            cal_binding_note(binding, "carry_from_zeros",
                             "input '%s' is carried from output '%s', and starts as zeros of shape "
                             "%s; constants can give "
                             "another start",
                             batch.inputs.items[i].name, binding->slots[i].carried_from,
                             cal_shape_text(&batch.inputs.items[i].shape).text);
    return CAL_OK;
}

cal_status cal_feed_open(const cal_feed_request *request, cal_feed **out, cal_error *err)
{
    CAL_OWNED(cal_feed) feed = cal_alloc(1, sizeof *feed);
    CAL_TRY(cal_binding_open(request, &feed->binding, err));
    CAL_TRY(cal_schedule_make(&feed->binding, &feed->schedule, err));
    CAL_TRY(try_constants(feed, err));
    *out = CAL_TAKE(feed);
    return CAL_OK;
}

void cal_feed_free(cal_feed *feed)
{
    if (!feed)
        return;
    cal_schedule_clear(&feed->schedule);
    cal_binding_clear(&feed->binding);
    free(feed);
}

size_t cal_feed_batch_count(const cal_feed *feed)
{
    return feed->schedule.batch_count;
}

size_t cal_feed_sample_count(const cal_feed *feed)
{
    return feed->schedule.samples;
}

size_t cal_feed_batch_samples(const cal_feed *feed, size_t index)
{
    return cal_schedule_batch_samples(&feed->schedule, index);
}

json_t *cal_feed_notes(const cal_feed *feed)
{
    return feed->binding.dataset->notes;
}

json_t *cal_feed_files(const cal_feed *feed)
{
    return feed->binding.files;
}

json_t *cal_feed_columns(const cal_feed *feed)
{
    return feed->binding.columns;
}

bool cal_feed_has_carry(const cal_feed *feed)
{
    return feed->binding.has_carry;
}

json_t *cal_feed_carried_inputs(const cal_feed *feed)
{
    json_t *pairs = json_object();
    CAL_EACH (slot, feed->binding.slots, feed->binding.input_count)
        if (slot->carried_from)
            json_object_set_new_nocheck(pairs, slot->port.name,
                                        json_string_nocheck(slot->carried_from));
    return pairs;
}

static cal_status carry_one(const cal_slot *slot, const cal_tensors *outputs, cal_tensors *inputs,
                            cal_error *err)
{
    const cal_port *input = &slot->port;
    const cal_tensor *output = cal_tensors_find(outputs, slot->carried_from);
    if (!output) {
        CAL_AUTO const char **names = cal_alloc(outputs->count + 1, sizeof *names);
        for (size_t i = 0; i < outputs->count; i++)
            names[i] = outputs->items[i].name;
        CAL_AUTO char *list = cal_join_names(names);
        return cal_fail(err, CAL_INVALID, "unknown_output",
                        "carry names '%.100s', which is not an output of the model; use one of: %s",
                        slot->carried_from, list);
    }
    cal_tensor carried = *output;
    carried.name = input->name;
    if (carried.dtype != input->dtype || !cal_shape_fit_verbatim(&input->shape, &carried.shape))
        return cal_fail(err, CAL_INVALID, "shape_mismatch",
                        "carry feeds output '%s', %s %s, to input '%s', %s %s; pair each input "
                        "with the output that is its next value",
                        output->name, cal_dtype_name(output->dtype),
                        cal_shape_text(&output->shape).text, input->name,
                        cal_dtype_name(input->dtype), cal_shape_text(&input->shape).text);
    return cal_tensors_add_copy(inputs, &carried, err);
}

cal_status cal_feed_carry(const cal_feed *feed, const cal_tensors *previous_outputs,
                          cal_batch *batch, cal_error *err)
{
    CAL_EACH (slot, feed->binding.slots, feed->binding.input_count)
        if (slot->carried_from && !cal_tensors_find(&batch->inputs, slot->port.name))
            CAL_TRY(carry_one(slot, previous_outputs, &batch->inputs, err));
    sort_inputs(feed, &batch->inputs);
    return CAL_OK;
}
