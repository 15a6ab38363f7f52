#include "engine/passes/padding_probe.h"

#include "engine/data/formats/cast.h"
#include "engine/graph/edit.h"
#include "engine/plan/kinds/kinds.h"
#include "engine/runtime/session.h"
#include "engine/runtime/tap.h"

#include <math.h>
#include <string.h>

/* Where the model leaves them free. No other axis of a model is likely to have these sizes. */
enum { BATCH = 3, TOKENS = 13 };

/* Far above what another order of sums changes, and far below any rounding to integers. */
static const double most_noise = 1e-8;

void cal_padding_probe_clear(cal_padding_probe *probe)
{
    cal_tensors_clear(&probe->inputs);
    cal_tensors_clear(&probe->outputs);
    free(probe->has_token_rows);
}

const cal_value *cal_padding_mask(const cal_model *model, const cal_index *index)
{
    size_t count = 0;
    CAL_AUTO cal_port *ports = cal_model_inputs(model, &count);
    const cal_value *mask = NULL;
    CAL_EACH (port, ports, count) {
        bool is_mask = strcasestr(port->name, "mask");
        if (port->shape.rank != 2 || !cal_dtype_is_castable(port->dtype) || (mask && is_mask))
            return NULL;
        if (is_mask)
            mask = cal_index_find(index, port->name);
    }
    return mask;
}

/* The rows of the table that the input looks up, or 1 if it is not seen to look one up. */
static size_t table_rows(const cal_value *input)
{
    size_t rows = 1;
    CAL_EACH (use, input->uses, input->use_count) {
        const cal_op *op = use->op;
        if (cal_node_is(op->node, "Gather") && cal_is_parameter(op->inputs[0]))
            return (size_t)op->inputs[0]->shape.dims[0];
        if (use->slot == 0 && cal_node_is_any(op->node, CAL_NAMES("Cast", "Reshape")))
            rows = table_rows(op->outputs[0]);
        if (rows > 1)
            break;
    }
    return rows;
}

static bool is_token(size_t at, size_t length)
{
    size_t text = at / length, position = at % length;
    bool in_gap = text == 0 && (position < 2 || position == 4);
    return position < length - length / (3 + text) && !in_gap;
}

static cal_status make_inputs(const cal_model *model, const cal_index *index,
                              cal_padding_probe *probe, cal_error *err)
{
    const cal_value *mask = cal_padding_mask(model, index);
    cal_shape shape = {2, {BATCH, TOKENS}};
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = mask->shape.dims[axis] > 0 ? mask->shape.dims[axis] : shape.dims[axis];
    size_t count = 0;
    CAL_AUTO cal_port *ports = cal_model_inputs(model, &count);
    CAL_EACH (port, ports, count) {
        cal_tensor *tensor = NULL;
        CAL_TRY(cal_tensors_add(&probe->inputs, port->name, port->dtype, &shape, &tensor, err));
        const cal_value *input = cal_index_find(index, port->name);
        size_t rows = table_rows(input);
        for (size_t at = 0; at < cal_shape_count(&shape); at++) {
            int64_t value = input == mask ? 1 : (int64_t)cal_scattered_index(at, rows);
            if (is_token(at, (size_t)shape.dims[1]))
                cal_cast(CAL_I64, &value, port->dtype,
                         (char *)tensor->data + at * cal_dtype_bytes(port->dtype), 1, &(double){0});
        }
    }
    probe->mask = cal_tensors_find(&probe->inputs, mask->name);
    return CAL_OK;
}

static bool follows_mask(const cal_padding_probe *probe, const cal_shape *shape)
{
    const int64_t *sizes = probe->mask->shape.dims;
    return shape->rank >= 2 && shape->dims[0] == sizes[0] && shape->dims[1] == sizes[1];
}

static cal_status open_session(const cal_context *context, const cal_model *model,
                               cal_session **out, cal_error *err)
{
    cal_session_options options = {.optimization = CAL_OPTIMIZE_NONE};
    return cal_session_create(context, model, &options, out, err);
}

/* An input that may be longer than the mask is another sequence, whose rows would pass for tokens
 * in the probe. */
static cal_status check_one_sequence(cal_session *session, const cal_index *index,
                                     const cal_padding_probe *probe, cal_error *err)
{
    CAL_EACH (odd, probe->inputs.items, probe->inputs.count) {
        if (odd == probe->mask || !cal_index_find(index, odd->name)->use_count)
            continue;
        CAL_SCOPED(cal_tensors) inputs = {0};
        cal_shape longer = {2, {odd->shape.dims[0], odd->shape.dims[1] + 1}};
        CAL_EACH (input, probe->inputs.items, probe->inputs.count)
            CAL_TRY(input == odd
                        ? cal_tensors_add(&inputs, odd->name, odd->dtype, &longer, NULL, err)
                        : cal_tensors_add_copy(&inputs, input, err));
        if (cal_session_run(session, &inputs, NULL, NULL, err) == CAL_OK)
            return CAL_INVALID;
    }
    return CAL_OK;
}

typedef struct {
    cal_padding_probe *probe;
    const size_t *ids; /* of the values, by tap */
} watcher;

static void note_shape(void *user, size_t tap, const cal_tensor *tensor, const cal_clamping *how)
{
    (void)how;
    const watcher *self = user;
    self->probe->has_token_rows[self->ids[tap]] =
        tensor->shape.rank == 3 && follows_mask(self->probe, &tensor->shape);
}

cal_status cal_padding_probe_run(const cal_context *context, const cal_model *model,
                                 const cal_index *index, cal_padding_probe *out, cal_error *err)
{
    CAL_TRY(make_inputs(model, index, out, err));
    out->has_token_rows = cal_alloc(index->value_count, sizeof *out->has_token_rows);
    CAL_AUTO const char **names = cal_alloc(index->value_count, sizeof(char *));
    CAL_AUTO size_t *ids = cal_alloc(index->value_count, sizeof *ids);
    size_t taps = 0;
    CAL_EACH (value, index->values, index->value_count) {
        if (!cal_is_activation(value) || !(value->use_count || value->is_output) ||
            (value->shape.rank >= 0 && value->shape.rank != 3))
            continue;
        ids[taps] = value->id;
        names[taps++] = value->name;
    }
    CAL_OWNED(cal_model) tapped = cal_model_clone(model);
    CAL_TRY(cal_taps_insert(tapped, names, taps, err));
    cal_tap_sink sink = {note_shape, &(watcher){out, ids}};
    CAL_OWNED(cal_session) session = NULL;
    CAL_TRY(open_session(context, tapped, &session, err));
    CAL_TRY(check_one_sequence(session, index, out, err));
    return cal_session_run(session, &out->inputs, &sink, &out->outputs, err);
}

static cal_agreement agreement(const cal_padding_probe *probe, const cal_tensor *expected,
                               const cal_tensor *actual)
{
    if (!actual || !cal_shape_equal(&expected->shape, &actual->shape))
        return CAL_AGREES_NOWHERE;
    size_t count = cal_shape_count(&expected->shape);
    size_t width =
        follows_mask(probe, &expected->shape) ? count / cal_shape_count(&probe->mask->shape) : 0;
    double signal = 0, token_noise = 0, padding_noise = 0;
    for (size_t at = 0; at < count; at++) {
        double value = cal_tensor_at(expected, at), other = cal_tensor_at(actual, at);
        bool padded = width && cal_tensor_at(probe->mask, at / width) == 0;
        *(padded ? &padding_noise : &token_noise) += value == other ? 0 : pow(value - other, 2);
        signal += padded || !isfinite(value) ? 0 : value * value;
    }
    return !(token_noise <= most_noise * signal)     ? CAL_AGREES_NOWHERE
           : !(padding_noise <= most_noise * signal) ? CAL_AGREES_AT_TOKENS
                                                     : CAL_AGREES_EVERYWHERE;
}

cal_status cal_padding_probe_compare(const cal_context *context, const cal_padding_probe *probe,
                                     const cal_model *other, cal_agreement *out, cal_error *err)
{
    CAL_SCOPED(cal_tensors) outputs = {0};
    CAL_OWNED(cal_session) session = NULL;
    cal_status status = open_session(context, other, &session, err);
    if (status == CAL_OK)
        status = cal_session_run(session, &probe->inputs, NULL, &outputs, err);
    *out = status == CAL_OK ? CAL_AGREES_EVERYWHERE : CAL_AGREES_NOWHERE;
    CAL_EACH (expected, probe->outputs.items, probe->outputs.count) {
        cal_agreement own = agreement(probe, expected, cal_tensors_find(&outputs, expected->name));
        *out = CAL_MIN(*out, own);
    }
    return status == CAL_INVALID ? CAL_OK : status;
}
