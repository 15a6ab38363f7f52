#include "engine/stats/drift.h"

/* Fewer samples than this may all be dull by chance. */
enum { SAMPLES_TO_SHRINK = 8 };

typedef struct {
    cal_tensor_drift *items;
    size_t count;
} drift_list;

static void drift_list_clear(drift_list *list)
{
    free(list->items);
}

static double width_with_zero(cal_range range)
{
    return (double)fmaxf(range.high, 0) - fminf(range.low, 0);
}

/* `usual` is the mean of each earlier sample's largest magnitude. */
static void compare(drift_list *list, cal_tensor_drift item, double usual, uint64_t samples)
{
    double width = width_with_zero(item.before);
    if (cal_range_is_empty(item.fit) || !(width > 0))
        return;
    item.drift = width_with_zero(cal_range_union(item.before, item.fit)) / width - 1;
    if (samples >= SAMPLES_TO_SHRINK && usual > 0) {
        double largest = fmaxf(-item.fit.low, item.fit.high);
        item.drift = fmax(item.drift, usual / fmax(largest, usual * 1e-6) - 1);
    }
    CAL_PUSH(list->items, list->count, item);
}

static int worst_first(const void *left, const void *right)
{
    const cal_tensor_drift *a = left, *b = right;
    return a->drift != b->drift ? (a->drift < b->drift ? 1 : -1) : strcmp(a->name, b->name);
}

static void rank(cal_drift *result, drift_list *list)
{
    if (list->count)
        qsort(list->items, list->count, sizeof *list->items, worst_first);
    CAL_EACH (item, list->items, list->count) {
        bool listed = false;
        for (size_t i = 0; i < result->worst_count; i++)
            listed |= strcmp(result->worst[i].name, item->name) == 0;
        if (item->drift > 0 && !listed && result->worst_count < CAL_WORST_DRIFTS)
            result->worst[result->worst_count++] = *item;
    }
}

cal_drift cal_drift_measure(const cal_stats *before, const cal_stats *fit)
{
    CAL_SCOPED(drift_list) inputs = {0};
    CAL_EACH (input, fit->inputs, fit->input_count) {
        const cal_input_stats *old = cal_stats_find_input(before, input->name);
        /* Integers are mostly indices, whose size means nothing. */
        if (old && cal_dtype_is_float(input->dtype))
            compare(&inputs, (cal_tensor_drift){input->name, 0, old->range, input->range},
                    cal_mean_value(&old->extent), fit->samples);
    }
    CAL_SCOPED(drift_list) activations = {0};
    for (size_t i = 0; i < fit->tensor_count; i++) {
        const cal_tensor_stats *tensor = fit->tensors[i];
        const cal_tensor_stats *old = cal_stats_find(before, tensor->name);
        if (old)
            compare(&activations, (cal_tensor_drift){tensor->name, 0, old->range, tensor->range},
                    cal_mean_value(&old->extremes[CAL_SAMPLE_MAGNITUDE]), fit->samples);
    }
    cal_drift result = {0};
    rank(&result, &inputs);
    rank(&result, &activations);
    result.typical = activations.count ? activations.items[(activations.count - 1) / 2].drift : 0;
    result.score = fmax(inputs.count ? inputs.items[0].drift : 0, result.typical);
    return result;
}
