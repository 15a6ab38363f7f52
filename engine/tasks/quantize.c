#include "engine/base/json.h"
#include "engine/base/text.h"
#include "engine/base/version.h"
#include "engine/report/deployment.h"
#include "engine/report/ranges.h"
#include "engine/report/requirements.h"
#include "engine/report/shortfalls.h"
#include "engine/report/trace.h"
#include "engine/report/warnings.h"
#include "engine/search/solution.h"
#include "engine/tasks/kinds.h"

static cal_quantized outcome_of(const cal_inputs *inputs, const cal_solution *solution)
{
    return (cal_quantized){solution->search.result.plan, &solution->search.workload,
                           solution->kernels, cal_model_size_bytes(solution->model),
                           inputs->prepared->original_bytes};
}

/* The counts from the record of that pass; NULL if it did not run. */
static json_t *summarise_float16(const json_t *passes)
{
    for (size_t i = 0; i < json_array_size(passes); i++) {
        const json_t *entry = json_array_get(passes, i);
        if (cal_equal(cal_json_string_at(entry, "name"), "float16") &&
            json_object_get(entry, "rewrites"))
            return json_pack(
                "{s:O, s:O, s:I, s:I}", "products", json_object_get(entry, "products"),
                "float16_products", json_object_get(entry, "float16_products"), "rescaled",
                (json_int_t)json_array_size(json_object_get(entry, "rescaled")), "float32",
                (json_int_t)json_array_size(json_object_get(entry, "float32")));
    }
    return NULL;
}

static json_t *summarise(const cal_inputs *inputs, const cal_solution *solution)
{
    cal_quantized outcome = outcome_of(inputs, solution);
    const json_t *calibration = json_object_get(inputs->request, "calibration");
    json_t *summary = json_pack("{s:I, s:I}", "size_bytes", (json_int_t)outcome.size_bytes,
                                "float_size_bytes", (json_int_t)outcome.float_size_bytes);
    json_object_update_new(summary, cal_shares(&outcome));
    json_object_set(summary, "genai_config", solution->genai_config);
    json_object_set_new(summary, "time_shares", cal_search_time_shares(&solution->search));
    json_object_set_new(summary, "float16", summarise_float16(solution->passes));
    json_object_update_new(
        summary,
        json_pack("{s:I, s:O?, s:O?, s:O*, s:O}", "samples",
                  (json_int_t)(inputs->stats ? cal_stats_samples(inputs->stats) : 0), "revision",
                  json_object_get(calibration, "revision"), "check", solution->check, "accuracy",
                  solution->search.accuracy, "warnings", solution->search.findings->warnings));
    return summary;
}

/* A copy of each object in the list with only these keys. */
static json_t *project(const json_t *list, const char *const *keys)
{
    json_t *copies = json_array();
    for (size_t i = 0; i < json_array_size(list); i++) {
        json_t *copy = json_object();
        for (const char *const *key = keys; *key; key++)
            json_object_set(copy, *key, json_object_get(json_array_get(list, i), *key));
        json_array_append_new(copies, copy);
    }
    return copies;
}

/* The summary has the points without their recipes, which are long. */
static cal_status add_frontier(cal_solution *solution, const json_t *recipe, json_t *summary,
                               json_t *report, cal_error *err)
{
    json_auto_t *measured = json_pack(
        "{s:O, s:O?, s:O?, s:o}", "size_bytes", json_object_get(summary, "size_bytes"), "speedup",
        json_object_get(json_object_get(solution->check, "latency"), "speedup"), "sqnr_db",
        json_object_get(solution->check, "sqnr_db"), "recipe", json_deep_copy(recipe));
    json_t *points = NULL;
    CAL_TRY(cal_search_frontier(&solution->search, measured, &points, err));
    json_object_set_new(
        summary, "frontier",
        project(points, CAL_NAMES("size_bytes", "speedup", "sqnr_db", "estimated")));
    json_object_set_new(report, "frontier", points);
    return CAL_OK;
}

static cal_status write_report(cal_task *task, const cal_inputs *inputs, cal_solution *solution,
                               json_t *summary, cal_error *err)
{
    cal_quantized outcome = outcome_of(inputs, solution);
    const cal_plan *plan = outcome.plan;
    const json_t *calibration = json_object_get(task->input, "calibration");
    const cal_float_model *float_model = solution->search.result.float_model;
    json_auto_t *recipe = cal_trace_recipe(plan);
    json_auto_t *ranges = cal_ranges_create();
    cal_ranges_add_plan(ranges, plan);
    json_auto_t *report = json_pack(
        "{s:{s:O?, s:s}, s:O?, s:o, s:{s:s, s:s}, s:O, s:O, s:o, s:o, s:O}", "model", "sha256",
        json_object_get(json_object_get(calibration, "model"), "sha256"), "fingerprint",
        inputs->prepared->fingerprint.hex, "calibration", json_object_get(calibration, "id"),
        "fits",
        project(inputs->fits, CAL_NAMES("id", "dataset_id", "samples", "batches", "options",
                                        "onnxruntime", "provider")),
        "versions", "calibd", CAL_VERSION, "onnxruntime", cal_runtime_version(), "recipe", recipe,
        "decisions", solution->search.findings->decisions, "rescaled",
        project(float_model->record, CAL_NAMES("tensor", "mul", "alpha", "estimated_gain_db")),
        "layers", cal_trace_layers(&outcome), "ranges", json_object_get(ranges, "ranges"));
    json_object_set(report, "passes", solution->passes);
    json_object_set_new(report, "provider", json_string(task->context.provider->name));
    if (inputs->asked.frontier)
        CAL_TRY(add_frontier(solution, recipe, summary, report, err));
    json_object_update_missing(report, summary);
    CAL_TRY(cal_json_save(report, cal_task_output(task, "report"), err));
    CAL_TRY(cal_json_save(recipe, cal_task_output(task, "recipe"), err));
    CAL_TRY(cal_json_save(ranges, cal_task_output(task, "ranges"), err));
    return float_model->rescaled
               ? cal_json_save(float_model->record, cal_task_output(task, "rescaling"), err)
               : CAL_OK;
}

/* A one-call job shows only this task's result, so it repeats the newest warning of each kind. */
static void repeat_fit_warnings(const cal_inputs *inputs, json_t *into)
{
    CAL_SCOPED(cal_map) seen = {0};
    for (size_t i = 0; i < json_array_size(into); i++)
        cal_map_put(&seen, cal_json_string_at(json_array_get(into, i), "code"), NULL);
    for (size_t fit = json_array_size(inputs->fits); fit-- > 0;) {
        const json_t *warnings = json_object_get(json_array_get(inputs->fits, fit), "warnings");
        for (size_t i = 0; i < json_array_size(warnings); i++) {
            const char *code = cal_json_string_at(json_array_get(warnings, i), "code");
            /* A later fit may have reached what this one did not. */
            if (!code || cal_map_has(&seen, code) || cal_equal(code, "unreached_tensors"))
                continue;
            cal_map_put(&seen, code, NULL);
            json_array_append(into, json_array_get(warnings, i));
        }
    }
}

cal_status cal_task_quantize(cal_task *task, cal_error *err)
{
    CAL_OWNED(cal_solution) solution = NULL;
    CAL_TRY(cal_solve(&task->context, task->input, &solution, err));
    const cal_inputs *inputs = solution->inputs;
    json_t *warnings = solution->findings.warnings;
    cal_quantized outcome = outcome_of(inputs, solution);
    cal_warn_of_shortfalls(warnings, &outcome, &inputs->asked,
                           json_object_get(solution->check, "latency"));
    cal_warn_of_calibration(warnings, outcome.plan, inputs->stats);
    cal_warn_of_deployment(warnings, outcome.plan);
    repeat_fit_warnings(inputs, warnings);

    json_t *summary = summarise(inputs, solution);
    json_object_set_new(task->result, "summary", summary);
    CAL_TRY(write_report(task, inputs, solution, summary, err));
    CAL_TRY(cal_requirements_check(&inputs->asked.require, summary, err));
    /* The runtime maps external data, where it would copy weights out of the graph's file and keep
     * much of that memory. onnxruntime-genai loads a folder, so a second file is no burden there.
     */
    enum { LEAST_APART_BYTES = 4 << 20 };
    bool apart = inputs->asked.target->genai && outcome.size_bytes > LEAST_APART_BYTES;
    return cal_task_write_model(task, solution->model, apart, err);
}
