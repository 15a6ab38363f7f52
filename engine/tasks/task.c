#include "engine/tasks/task.h"

#include "engine/base/json.h"
#include "engine/base/memory.h"
#include "engine/base/parallel.h"
#include "engine/base/text.h"
#include "engine/data/formats/companions.h"
#include "engine/runtime/provider.h"
#include "engine/tasks/kinds.h"
#include "engine/tasks/reuse.h"

static cal_status quantize_once(cal_task *task, cal_error *err)
{
    return cal_task_run_once(task, cal_task_quantize, err);
}

static const struct {
    const char *kind;
    cal_status (*run)(cal_task *task, cal_error *err);
} kinds[] = {
    {"model", cal_task_model},       {"dataset", cal_task_dataset},
    {"fit", cal_task_fit},           {"observe", cal_task_observe},
    {"export", cal_task_export},     {"merge", cal_task_merge},
    {"sum", cal_task_sum},           {"histogram", cal_task_histogram},
    {"ranges", cal_task_ranges},     {"quantize", quantize_once},
    {"evaluate", cal_task_evaluate}, {"prepared", cal_task_prepared},
    {"generate", cal_task_generate},
};

static cal_model_files find_model(const cal_task *task)
{
    const json_t *holder = json_object_get(task->input, "calibration");
    holder = holder ? holder : task->input;
    for (const char *const *key = CAL_NAMES("model", "reference", "candidate"); *key; key++) {
        const json_t *upload = json_object_get(holder, *key);
        if (json_is_object(upload))
            return (cal_model_files){
                .path = cal_json_string_at(upload, "path"),
                .file_name = cal_json_string_at(upload, "file_name"),
                .as_version_0_1 = json_is_true(json_object_get(task->input, "as_version_0_1"))};
    }
    return (cal_model_files){0};
}

cal_status cal_task_run(cal_task *task, cal_error *err)
{
    CAL_SCOPED(cal_model_files) model_files = find_model(task);
    task->context.model_files = &model_files;
    CAL_TRY(cal_provider_open(&task->context.provider, err));
    task->context.target_provider = &cal_provider_cpu;
    task->context.threads = CAL_MAX(task->context.threads, 1);
    cal_parallel_set_threads(task->context.threads);
    cal_kept kept;
    cal_task_open_kept(task, &kept);
    const char *kind = cal_json_string_at(task->input, "kind");
    for (size_t i = 0; i < CAL_COUNT(kinds); i++)
        if (cal_equal(kind, kinds[i].kind))
            return kinds[i].run(task, err);
    return cal_fail(err, CAL_INTERNAL, "internal_error", "there is no task of kind '%s'",
                    kind ? kind : "");
}

const char *cal_task_output(cal_task *task, const char *role)
{
    if (!json_object_get(task->result, "files"))
        json_object_set_new(task->result, "files", json_object());
    json_t *path = cal_json_format("%s/%s", task->context.scratch, role);
    json_object_set_new(json_object_get(task->result, "files"), role, path);
    return json_string_value(path);
}

void *cal_task_cache_get(const cal_task_cache *cache, const char *key)
{
    return cal_equal(cache->key, key) ? cache->value : NULL;
}

void cal_task_cache_put(cal_task_cache *cache, const char *key, void *value,
                        void (*release)(void *value))
{
    cal_task_cache_clear(cache);
    *cache = (cal_task_cache){cal_strdup(key), value, release};
}

void cal_task_cache_clear(cal_task_cache *cache)
{
    if (cache->release)
        cache->release(cache->value);
    free(cache->key);
    *cache = (cal_task_cache){0};
}
