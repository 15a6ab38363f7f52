#include "engine/base/text.h"
#include "engine/data/feed/roles.h"
#include "engine/data/feed/shapes.h"
#include "engine/data/formats/cast.h"

#include <string.h>

static cal_slot *find_input(const cal_binding *binding, const char *name)
{
    CAL_EACH (slot, binding->slots, binding->input_count)
        if (cal_equal(slot->port.name, name))
            return slot;
    return NULL;
}

static cal_status unknown_input(const cal_binding *binding, const char *option, const char *name,
                                cal_error *err)
{
    CAL_AUTO const char **names = cal_alloc(binding->input_count + 1, sizeof *names);
    for (size_t i = 0; i < binding->input_count; i++)
        names[i] = binding->slots[i].port.name;
    CAL_AUTO char *list = cal_join_names(names);
    return cal_fail(err, CAL_INVALID, "unknown_input",
                    "%s names '%.100s', which is not an input of the model; use one of: %s", option,
                    name, list);
}

/* A pair is {input: other}, but the model's names show when it was written the other way round. */
static cal_status read_pair(const cal_binding *binding, const char *option, const char *key,
                            const json_t *value, cal_slot **slot, const char **other,
                            cal_error *err)
{
    *slot = find_input(binding, key);
    *other = *slot ? json_string_value(value) : key;
    if (!*slot)
        *slot = find_input(binding, json_string_value(value));
    return *slot ? CAL_OK : unknown_input(binding, option, key, err);
}

static cal_status apply_options(cal_binding *binding, cal_error *err)
{
    const char *key, *other = NULL;
    json_t *value;
    cal_slot *slot = NULL;
    json_object_foreach (binding->options.inputs, key, value) {
        CAL_TRY(read_pair(binding, "inputs", key, value, &slot, &other, err));
        if (slot->renamed)
            return cal_fail(err, CAL_INVALID, "invalid_field",
                            "inputs gives two arrays for input '%s'; keep one", slot->port.name);
        slot->array = other;
        slot->renamed = true;
    }
    json_object_foreach (binding->options.carry, key, value) {
        CAL_TRY(read_pair(binding, "carry", key, value, &slot, &other, err));
        if (slot->carried_from)
            return cal_fail(err, CAL_INVALID, "invalid_field",
                            "carry gives two outputs for input '%s'; keep one", slot->port.name);
        slot->carried_from = other;
    }
    json_object_foreach (binding->options.constants, key, value) {
        slot = find_input(binding, key);
        if (!slot)
            return unknown_input(binding, "constants", key, err);
        slot->constant = value;
    }
    return CAL_OK;
}

/* A model that gives a picture back, restyled or filled in, does not keep it as a state. */
static bool is_picture(const cal_shape *shape)
{
    enum { LEAST_SIDE = 28 };
    int sides = 0, colours = 0;
    for (int axis = 1; axis < shape->rank; axis++) {
        sides += shape->dims[axis] < 0 || shape->dims[axis] >= LEAST_SIDE;
        colours += axis != 2 && (shape->dims[axis] == 1 || shape->dims[axis] == 3);
    }
    return shape->rank == 4 && sides == 2 && colours == 1;
}

static bool could_follow(const cal_port *input, const cal_port *output)
{
    bool alike = output->dtype == input->dtype &&
                 (output->shape.rank < 0 || output->shape.rank == input->shape.rank);
    for (int axis = 0; alike && axis < output->shape.rank; axis++)
        alike = input->shape.dims[axis] < 0 || output->shape.dims[axis] < 0 ||
                input->shape.dims[axis] == output->shape.dims[axis];
    return alike && cal_dtype_is_float(input->dtype) && input->shape.rank > 1 &&
           !is_picture(&input->shape);
}

/* An output of the input's type and shape whose name is close to its own: h and hn, h0 and h_out,
 * state and new_state. */
static const char *next_value_of(const cal_binding *binding, const cal_port *input)
{
    CAL_AUTO char *stem = cal_format("%.*s", (int)strcspn(input->name, "0_"), input->name);
    CAL_AUTO const char **names = cal_alloc(binding->output_count + 1, sizeof *names);
    size_t count = 0;
    CAL_EACH (output, binding->outputs, binding->output_count) {
        if (!could_follow(input, output))
            continue;
        if (strlen(input->name) > 2 && strstr(output->name, input->name))
            return output->name;
        if (*stem && !strncmp(output->name, stem, strlen(stem)))
            names[count++] = output->name;
    }
    return count == 1 ? names[0] : cal_nearest_name(input->name, names);
}

/* An input whose next value the model gives back is its state, so long as another takes the
 * samples. Where every input is given back, as by a filter, the first takes them. */
static void infer_carries(cal_binding *binding)
{
    cal_slot *first = NULL;
    bool has_samples = false;
    CAL_EACH (slot, binding->slots, binding->input_count) {
        if (!cal_slot_needs_data(slot))
            continue;
        slot->carried_from = slot->renamed ? NULL : next_value_of(binding, &slot->port);
        slot->carry_inferred = slot->carried_from != NULL;
        if (slot->carry_inferred)
            slot->carried_from = cal_arena_format(binding->arena, "%s", slot->carried_from);
        first = !first && slot->carry_inferred ? slot : first;
        has_samples |= !slot->carry_inferred && slot->port.shape.rank != 0 &&
                       !(slot->port.shape.rank == 1 && slot->port.shape.dims[0] == 1);
    }
    if (first && !has_samples)
        first->carried_from = NULL;
}

void cal_binding_settle_carries(cal_binding *binding)
{
    const cal_dataset *dataset = binding->dataset;
    CAL_EACH (slot, binding->slots, binding->input_count) {
        CAL_EACH (table, dataset->tables, slot->carry_inferred ? dataset->table_count : 0)
            if (cal_table_find(table, slot->array))
                slot->carried_from = NULL;
        binding->has_carry |= slot->carried_from != NULL;
    }
}

cal_status cal_binding_make_slots(cal_binding *binding, const cal_feed_request *request,
                                  cal_error *err)
{
    binding->input_count = request->input_count;
    binding->slots = cal_arena_alloc(binding->arena, request->input_count + 1, sizeof(cal_slot));
    CAL_EACH (input, request->inputs, request->input_count) {
        if (!cal_dtype_is_castable(input->dtype))
            return cal_fail(err, CAL_INVALID, "unsupported_input",
                            "input '%s' is not a tensor of booleans, integers or floats of 16 bits "
                            "or more, so no data set can feed it; export the model from its first "
                            "numeric tensor",
                            input->name);
        cal_slot *slot = &binding->slots[binding->slot_count++];
        slot->port = *input;
        slot->batch_axis = request->batch_axes ? request->batch_axes[input - request->inputs] : 0;
        slot->stacked = cal_shape_move_axis(&input->shape, slot->batch_axis, 0);
        slot->port.name = slot->array = cal_arena_format(binding->arena, "%s", input->name);
    }
    if (request->labels) {
        const char *name = cal_arena_format(binding->arena, "%s", request->labels);
        binding->slots[binding->slot_count++] = (cal_slot){.port = {.name = name, .shape.rank = -1},
                                                           .stacked.rank = -1,
                                                           .array = name,
                                                           .is_labels = true};
    }
    CAL_TRY(apply_options(binding, err));
    cal_roles_assign(binding);
    infer_carries(binding);
    return CAL_OK;
}
