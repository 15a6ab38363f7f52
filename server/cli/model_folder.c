#include "server/cli/model_folder.h"

#include "engine/base/file.h"
#include "engine/base/json.h"
#include "engine/base/limits.h"
#include "engine/base/map.h"
#include "engine/base/text.h"
#include "engine/data/formats/paths.h"
#include "server/cli/arguments.h"
#include "server/cli/decoder_prompt.h"
#include "server/cli/gather.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <uv.h>

static bool is_folder(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

static bool is_model(const char *name)
{
    return cal_path_has_extension(name, CAL_NAMES("onnx"));
}

static bool is_checkpoint(const char *name)
{
    return cal_path_has_extension(name,
                                  CAL_NAMES("safetensors", "h5", "msgpack", "ckpt", "gguf")) ||
           (strstr(cal_path_base(name), "pytorch_model") &&
            cal_path_has_extension(name, CAL_NAMES("bin")));
}

bool cal_model_folder_is_wanted(const char *path, const char *out_path)
{
    json_auto_t *names = json_array();
    if (!*out_path || !is_folder(path) || cal_gather_list(path, names, &(cal_error){0}) != CAL_OK)
        return false;
    size_t models = 0;
    for (size_t i = 0; i < json_array_size(names); i++)
        models += is_model(json_string_value(json_array_get(names, i)));
    bool spelled = is_folder(out_path) || out_path[strlen(out_path) - 1] == '/';
    return spelled ? models > 0 : models > 1 && !is_model(out_path);
}

/* External data is named from the model's own folder. */
static cal_status add_model(cal_model_folder *folder, const char *name, cal_map *is_data,
                            cal_error *err)
{
    CAL_AUTO char *path = cal_format("%s/%s", folder->path, name);
    json_auto_t *locations = json_array();
    json_t *data = json_array();
    json_object_set_new_nocheck(folder->models, name, data);
    CAL_TRY(cal_gather_locations(path, locations, err));
    for (size_t i = 0; i < json_array_size(locations); i++) {
        const char *location = json_string_value(json_array_get(locations, i));
        CAL_AUTO char *member = cal_format("%.*s%s", (int)(cal_path_base(name) - name), name,
                                           location + (strncmp(location, "./", 2) ? 0 : 2));
        json_array_append_new(data, json_string_nocheck(member));
        cal_map_put(is_data, json_string_value(json_array_get(data, i)), NULL);
    }
    return CAL_OK;
}

static cal_status list_files(cal_model_folder *folder, cal_error *err)
{
    json_auto_t *names = json_array();
    CAL_SCOPED(cal_map) is_data = {0};
    CAL_TRY(cal_gather_list(folder->path, names, err));
    size_t index;
    json_t *name;
    json_array_foreach (names, index, name)
        if (is_model(json_string_value(name)))
            CAL_TRY(add_model(folder, json_string_value(name), &is_data, err));
    json_array_foreach (names, index, name) {
        const char *text = json_string_value(name);
        if (!is_model(text) && !cal_map_has(&is_data, text))
            json_array_append(is_checkpoint(text) ? folder->weights : folder->others, name);
    }
    return CAL_OK;
}

static bool is_free(const char *path)
{
    uv_fs_t listing;
    int entries = uv_fs_scandir(NULL, &listing, path, 0, NULL);
    uv_fs_req_cleanup(&listing);
    return entries == 0 || entries == UV_ENOENT;
}

cal_status cal_model_folder_open(const char *path, const char *out_path, cal_model_folder *out,
                                 cal_error *err)
{
    size_t length = strlen(out_path);
    while (length > 1 && out_path[length - 1] == '/')
        length--;
    *out = (cal_model_folder){
        path, json_object(), json_array(), json_array(), cal_format("%.*s", (int)length, out_path),
        NULL};
    /* A link to a folder, or ".", cannot be renamed over. */
    char *real = realpath(out->out_path, NULL);
    if (real) {
        free(out->out_path);
        out->out_path = real;
    }
    if (!is_free(out->out_path))
        return cal_fail(err, CAL_INVALID, "usage",
                        "'%s' holds something already, which could be lost; name a new folder",
                        out_path);
    CAL_TRY(list_files(out, err));
    const char *base = cal_path_base(out->out_path);
    CAL_AUTO char *draft =
        cal_format("%.*s.calibd-XXXXXX", (int)(base - out->out_path), out->out_path);
    if (!mkdtemp(draft))
        return cal_fail_errno(err, "cannot write '%s'", out_path);
    /* mkdtemp makes it private, unlike any other new folder. */
    mode_t mask = umask(0);
    umask(mask);
    chmod(draft, 0777 & ~mask);
    out->draft_path = CAL_TAKE(draft);
    return CAL_OK;
}

cal_status cal_model_folder_place(const cal_model_folder *folder, const char *name, char **out,
                                  cal_error *err)
{
    char *path = *out = cal_format("%s/%s", folder->draft_path, name);
    for (char *at = path + strlen(folder->draft_path); (at = strchr(at + 1, '/'));) {
        CAL_AUTO char *above = cal_format("%.*s", (int)(at - path), path);
        if (mkdir(above, 0777) != 0 && errno != EEXIST)
            return cal_fail_errno(err, "cannot write '%s/%s'", folder->out_path, name);
    }
    return CAL_OK;
}

static cal_status copy_file(const cal_model_folder *folder, const char *name, cal_error *err)
{
    CAL_AUTO char *from = cal_format("%s/%s", folder->path, name), *to = NULL;
    CAL_SCOPED(cal_mapping) file = {0};
    CAL_TRY(cal_model_folder_place(folder, name, &to, err));
    CAL_TRY(cal_mapping_open(from, &file, err));
    return cal_file_write(to, file.bytes, file.size_bytes, err);
}

static cal_status copy_files(const cal_model_folder *folder, const json_t *names, cal_error *err)
{
    for (size_t i = 0; i < json_array_size(names); i++)
        CAL_TRY(copy_file(folder, json_string_value(json_array_get(names, i)), err));
    return CAL_OK;
}

cal_status cal_model_folder_copy_model(const cal_model_folder *folder, const char *name,
                                       cal_error *err)
{
    CAL_TRY(copy_file(folder, name, err));
    return copy_files(folder, json_object_get(folder->models, name), err);
}

/* Adds the settings that *into lacks from the file beside a model, or in a folder above it. */
static cal_status read_settings(const cal_model_folder *folder, const char *model, const char *file,
                                json_t *into, cal_error *err)
{
    for (int length = (int)strlen(model); length >= 0; length--) {
        CAL_AUTO char *path = cal_format("%s/%.*s%s", folder->path, length, model, file);
        if ((length && model[length - 1] != '/') || access(path, F_OK) != 0)
            continue;
        CAL_AUTO char *text = NULL;
        json_auto_t *settings = NULL;
        CAL_TRY(cal_read_text(path, &text, err));
        CAL_TRY(cal_json_parse(text, strlen(text), CAL_DEFAULT_LIMITS.json_depth, path, &settings,
                               err));
        const char *key;
        json_t *value;
        json_object_foreach (settings, key, value)
            if (!json_is_null(value) && !json_object_get(into, key))
                json_object_set(into, key, value);
        return CAL_OK;
    }
    return CAL_OK;
}

cal_status cal_model_folder_read_prompt(const cal_model_folder *folder, const char *name,
                                        json_t *request, cal_error *err)
{
    json_auto_t *settings = json_object();
    CAL_TRY(read_settings(folder, name, "generation_config.json", settings, err));
    CAL_TRY(read_settings(folder, name, "config.json", settings, err));
    json_t *start = json_object_get(settings, "decoder_start_token_id");
    if (!json_is_integer(start))
        return cal_fail(err, CAL_INVALID, "invalid_model",
                        "no generation_config.json or config.json in '%s' has the "
                        "decoder_start_token_id that the decoder starts from; add the model's own",
                        folder->path);
    json_t *prompt = json_pack("[O]", start), *end = json_object_get(settings, "eos_token_id");
    json_object_set_new(request, "prompt", prompt);
    CAL_TRY(cal_decoder_prompt_complete(settings, prompt, err));
    json_object_set_new(request, "end_tokens",
                        json_is_array(end) ? json_incref(end) : json_pack("[O*]", end));
    return CAL_OK;
}

cal_status cal_model_folder_publish(cal_model_folder *folder, cal_error *err)
{
    CAL_TRY(copy_files(folder, folder->others, err));
    if (rename(folder->draft_path, folder->out_path) != 0)
        return cal_fail_errno(err, "cannot write '%s'", folder->out_path);
    free(CAL_TAKE(folder->draft_path));
    return CAL_OK;
}

void cal_model_folder_clear(cal_model_folder *folder)
{
    if (folder->draft_path)
        cal_remove_tree(folder->draft_path);
    free(folder->draft_path);
    free(folder->out_path);
    json_decref(folder->models);
    json_decref(folder->others);
    json_decref(folder->weights);
}
