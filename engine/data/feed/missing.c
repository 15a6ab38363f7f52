/* The error for inputs that a table lacks, with the remedy that suits each. */
#include "engine/base/text.h"
#include "engine/data/feed/binding.h"
#include "engine/data/formats/buffer.h"

#include <string.h>

enum { MAX_LISTED_INPUTS = 6 };

static void add(cal_buffer *text, char *part)
{
    cal_buffer_add(text, part, strlen(part));
    free(part);
}

static bool may_be_empty(const cal_port *input)
{
    for (int axis = 2; axis < input->shape.rank; axis++)
        if (input->shape.dims[axis] < 0)
            return strstr(input->name, "past") || strstr(input->name, "cache");
    return false;
}

cal_status cal_binding_check_inputs(const cal_binding *binding, const cal_bound_table *part,
                                    cal_error *err)
{
    CAL_SCOPED(cal_buffer) inputs = {0};
    const cal_slot *first = NULL, *empty = NULL;
    size_t count = 0;
    CAL_EACH (slot, binding->slots, binding->input_count) {
        if (part->sources[slot - binding->slots].column || !cal_slot_needs_data(slot))
            continue;
        first = first ? first : slot;
        empty = !empty && may_be_empty(&slot->port) ? slot : empty;
        if (++count > MAX_LISTED_INPUTS)
            continue;
        add(&inputs,
            cal_format("%s'%.60s', %s %s", count > 1 ? "; " : "", slot->port.name,
                       cal_dtype_name(slot->port.dtype), cal_shape_text(&slot->port.shape).text));
    }
    if (!first)
        return CAL_OK;
    if (count > MAX_LISTED_INPUTS)
        add(&inputs, cal_format("; and %zu more", count - MAX_LISTED_INPUTS));
    CAL_AUTO char *remedy =
        empty ? cal_format("a past can start empty with the fit option {\"constants\": "
                           "{\"%.60s\": []}}; or else ",
                           empty->port.name)
              : cal_strdup("");
    CAL_AUTO char *names = cal_binding_list_columns(binding, part, true);
    CAL_AUTO char *arrays =
        count > 1 ? cal_strdup("are no arrays") : cal_format("is no array '%.100s'", first->array);
    return cal_fail(err, CAL_INVALID, "missing_input",
                    "there %s in %s for the model's input%s %s (it has: %.200s); %sadd %s, say "
                    "which to use with the fit option {\"inputs\": {\"%.60s\": ARRAY}}, or give a "
                    "value with {\"constants\": {\"%.60s\": VALUE}}",
                    arrays, part->table->label, count > 1 ? "s" : "", inputs.bytes,
                    *names ? names : "nothing", remedy, count > 1 ? "them" : "one",
                    first->port.name, first->port.name);
}
