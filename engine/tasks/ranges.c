#include "engine/report/ranges.h"
#include "engine/base/file.h"
#include "engine/base/json.h"
#include "engine/base/text.h"
#include "engine/builder/build.h"
#include "engine/report/exports.h"
#include "engine/report/warnings.h"
#include "engine/tasks/kinds.h"

#include <string.h>

/* The tensors whose ranges are listed only if the plan quantizes them: those on the model's
 * watchlist. A tensor with another name came from `observe`, and is always listed. If `observe`
 * left out a watched tensor, the plan may skip its neighbours too, so the set is then empty and
 * every observed tensor is listed. */
static cal_map tensors_left_to_plan(const cal_inputs *inputs)
{
    cal_map names = {0};
    if (!inputs->prepared || !inputs->stats)
        return names;
    const cal_watchlist *list = &inputs->prepared->watchlist;
    CAL_EACH (watch, list->items, list->count) {
        const cal_value *value = cal_index_find(inputs->prepared_network->index, watch->name);
        if (value && value->graph == inputs->prepared->model->proto->graph &&
            !cal_stats_find(inputs->stats, watch->name))
            return names;
    }
    CAL_EACH (watch, list->items, list->count)
        cal_map_put(&names, watch->name, NULL);
    return names;
}

static cal_status describe_plan(const cal_inputs *inputs, json_t *warnings, json_t *document,
                                cal_error *err)
{
    CAL_OWNED(cal_builder) builder = cal_builder_create(inputs);
    CAL_SCOPED(cal_trial) trial = {0};
    CAL_TRY(cal_build(builder, &inputs->asked, false, &trial, err));
    cal_ranges_add_plan(document, trial.plan);
    bool rewritten = trial.plan->network != inputs->prepared_network;
    json_object_set(document, "prepared_model",
                    rewritten ? json_null() : json_object_get(inputs->request, "prepared_model"));
    cal_warn_of_calibration(warnings, trial.plan, inputs->stats);
    return CAL_OK;
}

static cal_status describe(const cal_inputs *inputs, json_t *warnings, json_t *document,
                           cal_error *err)
{
    if (inputs->prepared)
        CAL_TRY(describe_plan(inputs, warnings, document, err));
    CAL_SCOPED(cal_map) planned = tensors_left_to_plan(inputs);
    for (size_t i = 0; inputs->stats && i < cal_stats_tensor_count(inputs->stats); i++) {
        const cal_tensor_stats *tensor = cal_stats_tensor(inputs->stats, i);
        if (!cal_map_has(&planned, cal_tensor_stats_name(tensor)))
            CAL_TRY(cal_ranges_add_observed(document, &inputs->asked, tensor, err));
    }
    json_object_set_new(
        document, "samples",
        json_integer(inputs->stats ? (json_int_t)cal_stats_samples(inputs->stats) : 0));
    json_object_set(document, "revision",
                    json_object_get(json_object_get(inputs->request, "calibration"), "revision"));
    json_object_set(document, "warnings", warnings);
    return CAL_OK;
}

cal_status cal_task_ranges(cal_task *task, cal_error *err)
{
    CAL_SCOPED(cal_findings) findings = cal_findings_create();
    CAL_OWNED(cal_inputs) inputs = NULL;
    CAL_TRY(cal_inputs_load(&task->context, task->input, false, NULL, &findings, &inputs, err));
    json_auto_t *document = cal_ranges_create();
    CAL_TRY(describe(inputs, findings.warnings, document, err));

    const char *format = cal_json_string_at(task->input, "format");
    const char *path = cal_task_output(task, "body");
    if (cal_equal(format, "tensorrt")) {
        CAL_AUTO char *text = NULL;
        const char *header = cal_json_string_at(task->input, "header");
        CAL_TRY(cal_export_tensorrt(document, header, &text, err));
        return cal_file_write(path, text, strlen(text), err);
    }
    json_auto_t *encodings = NULL;
    if (cal_equal(format, "aimet"))
        CAL_TRY(cal_export_aimet(
            document, inputs->prepared ? inputs->prepared_network->index : NULL, &encodings, err));
    return cal_json_save(encodings ? encodings : document, path, err);
}
