#include "engine/refine/rescale.h"

#include "engine/base/json.h"
#include "engine/graph/edit.h"
#include "engine/graph/index.h"

#include <string.h>

typedef struct {
    cal_model *model;
    cal_map ops;    /* by name */
    cal_map copies; /* the writable values of the constants edited so far, by name */
} rescaler;

static void rescaler_clear(rescaler *self)
{
    cal_map_clear(&self->ops);
    cal_map_clear(&self->copies);
}

static size_t size_at(const json_t *object, const char *key)
{
    return (size_t)json_integer_value(json_object_get(object, key));
}

static cal_status refuse(cal_error *err)
{
    return cal_fail(err, CAL_INVALID, "reference_mismatch",
                    "the job's model was not made from this reference; name the model that it was "
                    "quantized from");
}

static float *writable(rescaler *self, const cal_op *op, size_t slot, cal_error *err)
{
    float *values = cal_map_get(&self->copies, op->node->input[slot]);
    if (values)
        return values;
    const cal_value *constant = op->inputs[slot];
    cal_tensor tensor = cal_initializer_view(constant->constant);
    values = cal_arena_try_alloc(self->model->arena, cal_tensor_bytes(&tensor), 1, err);
    if (!values)
        return NULL;
    memcpy(values, tensor.data, cal_tensor_bytes(&tensor));
    if (constant->use_count == 1 && !constant->is_output) {
        constant->constant->raw_data.data = (uint8_t *)values;
    } else {
        tensor.name = cal_model_fresh_name(self->model, "%s_rescaled", constant->name);
        tensor.data = values;
        cal_graph_add_initializer(self->model, op->graph, &tensor);
        cal_node_set_input(self->model, op->node, slot, tensor.name);
    }
    cal_map_put(&self->copies, op->node->input[slot], values);
    return values;
}

static void multiply(float *values, size_t count, const float *factors, size_t channels, size_t run)
{
    for (float *end = values + count; values < end; values += channels * run) {
        for (size_t c = 0; run == 1 && c < channels; c++)
            values[c] *= factors[c];
        for (size_t c = 0; run > 1 && c < channels; c++)
            for (size_t i = 0; i < run; i++)
                values[c * run + i] *= factors[c];
    }
}

static cal_status apply_edit(rescaler *self, const cal_op *op, const json_t *edit,
                             const float *factors, size_t channels, cal_error *err)
{
    size_t slot = size_at(edit, "slot"), run = size_at(edit, "run"),
           groups = size_at(edit, "groups");
    const cal_value *constant = cal_op_input(op, slot);
    if (!constant || !constant->constant || constant->dtype != CAL_F32 || !run || !groups ||
        !channels)
        return refuse(err);
    size_t count = cal_shape_count(&constant->shape);
    if (channels % groups != 0 || count % (channels * run) != 0)
        return refuse(err);
    float *values = writable(self, op, slot, err);
    if (!values)
        return CAL_NO_MEMORY;
    for (size_t group = 0; group < groups; group++)
        multiply(values + group * (count / groups), count / groups,
                 factors + group * (channels / groups), channels / groups, run);
    return CAL_OK;
}

static void insert_mul(rescaler *self, const json_t *site, const cal_op *reader, float *inverses)
{
    const cal_value *value = reader->inputs[0];
    const char *name = cal_json_string_at(site, "mul");
    cal_tensor tensor = {cal_model_fresh_name(self->model, "%s_factors", name),
                         CAL_F32,
                         {1, {(int64_t)json_array_size(json_object_get(site, "factors"))}},
                         inverses};
    if (json_integer_value(json_object_get(site, "axis")) == 1)
        while (tensor.shape.rank < reader->inputs[1]->shape.rank - 1)
            tensor.shape.dims[tensor.shape.rank++] = 1;
    cal_graph_add_initializer(self->model, value->graph, &tensor);
    cal_graph_add_node(self->model, value->graph, "Mul", CAL_NAMES(value->name, tensor.name), name);
    CAL_APPEND(self->model, value->graph, value_info,
               cal_value_info_create(self->model, name, CAL_F32, &value->shape));
}

static cal_status apply_site(rescaler *self, const json_t *site, cal_error *err)
{
    const json_t *list = json_object_get(site, "factors"), *edits = json_object_get(site, "edits");
    const char *mul = cal_json_string_at(site, "mul");
    size_t channels = json_array_size(list);
    CAL_AUTO float *factors = cal_alloc(channels, sizeof *factors);
    float *inverses = cal_arena_alloc(self->model->arena, channels, sizeof *inverses);
    for (size_t c = 0; c < channels; c++) {
        factors[c] = (float)json_number_value(json_array_get(list, c));
        inverses[c] = 1 / factors[c];
    }
    for (size_t i = 0; i < json_array_size(edits); i++) {
        const json_t *edit = json_array_get(edits, i);
        const char *name = cal_json_string_at(edit, "node");
        const cal_op *op = name ? cal_map_get(&self->ops, name) : NULL;
        if (!op)
            return refuse(err);
        bool divide = json_is_true(json_object_get(edit, "divide"));
        CAL_TRY(apply_edit(self, op, edit, divide ? inverses : factors, channels, err));
        if (mul && i == 0)
            insert_mul(self, site, op, inverses);
        if (mul)
            cal_node_set_input(self->model, op->node, 0, mul);
    }
    return CAL_OK;
}

cal_status cal_rescale_apply(cal_model *model, const json_t *record, cal_error *err)
{
    CAL_OWNED(cal_index) index = cal_index_create(model);
    CAL_SCOPED(rescaler) self = {.model = model};
    CAL_EACH (op, index->ops, index->op_count)
        cal_map_put(&self.ops, op->node->name, op);
    for (size_t i = 0; i < json_array_size(record); i++)
        CAL_TRY(apply_site(&self, json_array_get(record, i), err));
    cal_model_tidy(model);
    return CAL_OK;
}
