#include "engine/builder/names.h"

#include "engine/base/text.h"

static bool was_folded_away(json_t *folded, const char *tensor)
{
    const char *name;
    json_t *node;
    json_object_foreach (folded, name, node) {
        const json_t *tensors = json_object_get(node, "tensors");
        for (size_t i = 0; i < json_array_size(tensors); i++)
            if (cal_equal(json_string_value(json_array_get(tensors, i)), tensor))
                return true;
    }
    return false;
}

/* A name that matches nothing is nearly always a slip, and would otherwise pass in silence. Ranges
 * measured on the original model may have tensors in `folded`, which may be NULL. */
static cal_status check_names(const cal_network *network, json_t *folded, const char *field,
                              json_t *by_tensor, cal_error *err)
{
    const cal_index *index = network->index;
    const char *name;
    json_t *unused;
    json_object_foreach (by_tensor, name, unused) {
        if (cal_index_find(index, name) || was_folded_away(folded, name))
            continue;
        CAL_AUTO const char **names = cal_alloc(index->value_count + 1, sizeof(char *));
        for (size_t i = 0; i < index->value_count; i++)
            names[i] = index->values[i].name;
        const char *nearest = cal_nearest_name(name, names);
        return cal_fail(err, CAL_INVALID, "unknown_tensor",
                        "%s names '%.300s', which is no tensor of the prepared model%s%s%s; "
                        "compute_ranges lists the quantized ones",
                        field, name, nearest ? " (the nearest is '" : "", nearest ? nearest : "",
                        nearest ? "')" : "");
    }
    return CAL_OK;
}

cal_status cal_names_check(const cal_plan *plan, json_t *folded, cal_error *err)
{
    CAL_TRY(check_names(plan->network, NULL, "overrides", plan->recipe.overrides, err));
    return check_names(plan->network, folded, "ranges", plan->recipe.ranges, err);
}
