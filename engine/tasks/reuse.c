#include "engine/tasks/reuse.h"

#include "engine/base/json.h"
#include "engine/base/memory.h"
#include "engine/base/text.h"
#include "engine/base/version.h"
#include "engine/runtime/library.h"
#include "engine/runtime/provider.h"

#include <link.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

static int describe_library(struct dl_phdr_info *library, size_t size, void *list)
{
    (void)size;
    struct stat info;
    if (stat(*library->dlpi_name ? library->dlpi_name : "/proc/self/exe", &info) == 0)
        json_array_append_new(
            list, cal_json_format("%s %jd %jd.%ld", library->dlpi_name, (intmax_t)info.st_size,
                                  (intmax_t)info.st_mtim.tv_sec, info.st_mtim.tv_nsec));
    return 0;
}

/* Kernels are chosen by the processor, and each adds in an order of its own. */
static void describe_processor(json_t *list)
{
    FILE *file = fopen("/proc/cpuinfo", "re");
    if (!file)
        return;
    CAL_AUTO char *line = NULL;
    for (size_t capacity = 0; getline(&line, &capacity, file) > 1;) {
        CAL_AUTO char *name = cal_format("%.*s", (int)strcspn(line, "\t:"), line);
        if (cal_is_one_of(name, CAL_NAMES("model name", "flags", "CPU part", "Features")))
            json_array_append_new(list, cal_json_text(line));
    }
    fclose(file);
}

static cal_digest digest_of(const json_t *value)
{
    CAL_AUTO char *text = json_dumps(value, JSON_COMPACT);
    if (!text)
        exit(CAL_EXIT_NO_MEMORY);
    return cal_digest_bytes(text, strlen(text));
}

/* The program, its libraries and the processor. It is found before a process's first task, because
 * tasks may load further libraries, which would then set one worker apart from another. */
static const char *machine_digest(void)
{
    static cal_digest digest;
    if (!*digest.hex) {
        json_auto_t *parts = json_pack("[s, s]", CAL_VERSION, cal_runtime_version());
        dl_iterate_phdr(describe_library, parts);
        describe_processor(parts);
        digest = digest_of(parts);
    }
    return digest.hex;
}

void cal_task_open_kept(cal_task *task, cal_kept *kept)
{
    const char *machine = machine_digest();
    const json_t *offer = json_object_get(task->input, "kept");
    if (!offer)
        return;
    /* The calibration names its model, its statistics and its data sets by their content. A recipe
     * may name other samples, and how to read them. */
    const json_t *recipe = json_object_get(task->input, "recipe");
    cal_context *context = &task->context;
    json_auto_t *scope =
        json_pack("[s, s, i, O, O?, O?]", machine, context->provider->name, context->threads,
                  json_object_get(task->input, "calibration"), json_object_get(recipe, "dataset"),
                  json_object_get(recipe, "fit"));
    kept->prefix = cal_json_string_at(offer, "prefix");
    kept->scope = digest_of(scope);
    kept->room_bytes = json_integer_value(json_object_get(offer, "room_bytes"));
    context->kept = kept;
}

/* A kept run is the JSON text of its result, with each file's size in place of its path, then a
 * NUL, and then the files' bytes. */

static void keep_run(const cal_task *task, const json_t *settings)
{
    json_auto_t *result = json_deep_copy(task->result);
    json_t *files = json_object_get(result, "files"), *path;
    CAL_AUTO cal_mapping *contents = cal_alloc(json_object_size(files) + 1, sizeof *contents);
    CAL_AUTO struct iovec *pieces = cal_alloc(json_object_size(files) + 1, sizeof *pieces);
    size_t count = 0;
    const char *role;
    json_object_foreach (files, role, path) {
        cal_mapping *content = &contents[count];
        if (cal_mapping_open(json_string_value(path), content, &(cal_error){0}) != CAL_OK)
            break;
        pieces[++count] = (struct iovec){(void *)content->bytes, content->size_bytes};
        json_object_set_new(files, role, json_integer((json_int_t)content->size_bytes));
    }
    CAL_AUTO char *text = json_dumps(result, JSON_COMPACT);
    if (text && count == json_object_size(files)) {
        pieces[0] = (struct iovec){text, strlen(text) + 1};
        cal_kept_put(&task->context, "run", settings, pieces, count + 1);
    }
    CAL_EACH (content, contents, count)
        cal_mapping_clear(content);
}

static cal_status repeat_run(cal_task *task, const char *bytes, cal_error *err)
{
    json_auto_t *result = json_loads(bytes, 0, NULL);
    bytes += strlen(bytes) + 1;
    const char *role;
    json_t *size;
    json_object_foreach (json_object_get(result, "files"), role, size) {
        size_t size_bytes = (size_t)json_integer_value(size);
        CAL_TRY(cal_file_write(cal_task_output(task, role), bytes, size_bytes, err));
        bytes += size_bytes;
    }
    json_object_update_missing(task->result, result);
    return CAL_OK;
}

cal_status cal_task_run_once(cal_task *task, cal_status (*run)(cal_task *task, cal_error *err),
                             cal_error *err)
{
    json_auto_t *settings = json_copy((json_t *)task->input);
    json_object_del(settings, "kept");
    CAL_SCOPED(cal_product) earlier = {0};
    if (cal_kept_get(&task->context, "run", settings, &earlier))
        return repeat_run(task, earlier.bytes, err);
    CAL_TRY(run(task, err));
    keep_run(task, settings);
    return CAL_OK;
}
