/* One tensor's histogram on bins of equal width, or the names of the tensors that have one. */
#include "engine/base/json.h"
#include "engine/base/text.h"
#include "engine/stats/query.h"
#include "engine/tasks/kinds.h"
#include "engine/tasks/totals.h"

enum { BINS = 256 };

static json_t *list_tensors(const cal_stats *stats)
{
    json_t *names = json_array();
    for (size_t i = 0; i < stats->tensor_count; i++)
        if (stats->tensors[i]->finite)
            json_array_append_new(names, cal_json_text(stats->tensors[i]->name));
    return json_pack("{so}", "tensors", names);
}

/* Running totals are rounded, so that whole counts still add up to the number of values. */
static void add_bins(const cal_tensor_stats *tensor, json_t *edges, json_t *counts)
{
    double shares[BINS] = {0}, running = 0;
    size_t count = tensor->range.low < tensor->range.high ? BINS : 1;
    cal_rebin_all(tensor, shares, count);
    double low = tensor->range.low, width = (tensor->range.high - low) / (double)count;
    uint64_t given = 0;
    for (size_t i = 0; i < count; i++) {
        running += shares[i];
        uint64_t due = i + 1 < count ? (uint64_t)(running + 0.5) : tensor->finite;
        due = CAL_MIN(due, tensor->finite);
        json_array_append_new(edges, cal_json_float((float)(low + width * (double)i)));
        json_array_append_new(counts, json_integer((json_int_t)(due - given)));
        given = due;
    }
    json_array_append_new(edges, cal_json_float(tensor->range.high));
}

static json_t *describe(const cal_tensor_stats *tensor)
{
    json_t *edges = json_array(), *counts = json_array();
    if (tensor->finite)
        add_bins(tensor, edges, counts);
    return json_pack("{so sI sI sI sI so so so so}", "tensor", cal_json_text(tensor->name), "count",
                     (json_int_t)tensor->finite, "zeros", (json_int_t)tensor->zeros, "nans",
                     (json_int_t)tensor->nans, "infinities", (json_int_t)tensor->infinities, "min",
                     cal_json_float(tensor->range.low), "max", cal_json_float(tensor->range.high),
                     "bins", edges, "counts", counts);
}

static cal_status fail_unknown(const cal_stats *stats, const char *name, cal_error *err)
{
    CAL_AUTO const char **names = cal_alloc(stats->tensor_count + 1, sizeof *names);
    for (size_t i = 0; i < stats->tensor_count; i++)
        names[i] = stats->tensors[i]->name;
    const char *nearest = cal_nearest_name(name, names);
    CAL_AUTO char *hint = nearest ? cal_format(" Did you mean '%.300s'?", nearest) : cal_strdup("");
    return cal_fail(err, CAL_NOT_FOUND, "unknown_tensor",
                    "the calibration has no histogram of '%.300s'; leave out ?tensor= to list "
                    "those that it has.%s",
                    name, hint);
}

cal_status cal_task_histogram(cal_task *task, cal_error *err)
{
    CAL_OWNED(cal_stats) total = NULL;
    CAL_TRY(cal_task_load_total(task, &total, err));
    const char *name = cal_json_string_at(task->input, "tensor");
    const cal_tensor_stats *tensor = name ? cal_stats_find(total, name) : NULL;
    if (name && !tensor)
        return fail_unknown(total, name, err);
    json_auto_t *body = tensor ? describe(tensor) : list_tensors(total);
    json_object_set_new(body, "samples", json_integer((json_int_t)total->samples));
    json_object_set(body, "revision",
                    json_object_get(json_object_get(task->input, "calibration"), "revision"));
    return cal_json_save(body, cal_task_output(task, "body"), err);
}
