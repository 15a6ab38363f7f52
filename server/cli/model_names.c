#include "server/cli/model_names.h"

#include "engine/base/json.h"
#include "engine/base/text.h"
#include "engine/data/formats/paths.h"

#include <fnmatch.h>
#include <string.h>

static bool matches_any(const char *text, const char *const *patterns)
{
    for (; *patterns; patterns++)
        if (fnmatch(*patterns, text, 0) == 0)
            return true;
    return false;
}

bool cal_is_model_name(const char *name)
{
    return cal_path_has_extension(name, CAL_NAMES("onnx"));
}

size_t cal_count_models(const cal_name_list *names)
{
    size_t count = 0;
    CAL_EACH (name, names->items, names->count)
        count += cal_is_model_name(*name);
    return count;
}

size_t cal_model_stem_length(const char *name)
{
    /* Those of transformers.js, and then those of sentence-transformers. */
    static const char *const suffixes[] = {"_quantized", "_fp16",     "_int8",       "_uint8",
                                           "_bnb4",      "_q[1248]",  "_q[1248]f16", "_O[1-4]",
                                           "_qint8_*",   "_quint8_*", NULL};
    CAL_AUTO char *stem = cal_format("%.*s", (int)(strlen(name) - strlen(".onnx")), name);
    for (const char *at = cal_path_base(stem); *at && (at = strchr(at + 1, '_'));)
        if (matches_any(at, suffixes))
            return (size_t)(at - stem);
    return strlen(stem);
}

bool cal_is_float16_name(const char *name)
{
    return cal_equal(name + cal_model_stem_length(name), "_fp16.onnx");
}

bool cal_is_variant(const char *name, const cal_name_list *names)
{
    if (!cal_is_model_name(name))
        return false;
    int stem_length = (int)cal_model_stem_length(name);
    CAL_AUTO char *plain = cal_format("%.*s.onnx", stem_length, name);
    CAL_AUTO char *half = cal_format("%.*s_fp16.onnx", stem_length, name);
    return name[stem_length] == '_' && (cal_name_list_has(names, plain) ||
                                        (!cal_equal(half, name) && cal_name_list_has(names, half)));
}

/* The transformer is a module too, but its folder holds the ONNX files that replace its weights. */
static bool belongs_to_module(const char *name, const cal_name_list *names, const json_t *module)
{
    const char *path = cal_json_string_at(module, "path");
    if (!path || !*path)
        return false;
    CAL_AUTO char *folder = cal_format("%s/", path);
    if (strncmp(name, folder, strlen(folder)) != 0)
        return false;
    CAL_EACH (other, names->items, names->count)
        if (cal_is_model_name(*other) && strncmp(*other, folder, strlen(folder)) == 0)
            return false;
    return true;
}

static bool belongs_to_any(const char *name, const cal_name_list *names, const json_t *modules)
{
    for (size_t i = 0; i < json_array_size(modules); i++)
        if (belongs_to_module(name, names, json_array_get(modules, i)))
            return true;
    return false;
}

bool cal_is_spare_checkpoint(const char *name, const cal_name_list *names, const json_t *modules)
{
    static const char *const patterns[] = {"*.safetensors",
                                           "*.safetensors.index.json",
                                           "*pytorch_model*.bin",
                                           "*.pt",
                                           "*.pth",
                                           "*.ckpt",
                                           "*.h5",
                                           "*.msgpack",
                                           "*.ot",
                                           "*.gguf",
                                           "*.tflite",
                                           "*.mlmodel",
                                           "*.mlpackage/*",
                                           "*openvino_*.bin",
                                           "*openvino_*.xml",
                                           NULL};
    return matches_any(name, patterns) && !belongs_to_any(name, names, modules);
}

bool cal_is_loader_file(const char *name, const cal_name_list *names, const json_t *modules)
{
    return matches_any(cal_path_base(name),
                       CAL_NAMES("*config*.json", "modules.json", "*.jinja", "*.model", "*.spm")) ||
           belongs_to_any(name, names, modules);
}

cal_status cal_pick_model(const cal_name_list *names, const char *wanted, const char *label,
                          const char **out, cal_error *err)
{
    CAL_AUTO const char **models = cal_alloc(names->count + 1, sizeof *models);
    size_t count = 0, matches = 0;
    bool exact = wanted && cal_name_list_has(names, wanted);
    CAL_EACH (name, names->items, names->count) {
        if (!cal_is_model_name(*name))
            continue;
        models[count++] = *name;
        if (!wanted ? !cal_is_variant(*name, names)
            : exact ? cal_equal(*name, wanted)
                    : cal_path_ends_with(*name, wanted)) {
            *out = *name;
            matches++;
        }
    }
    if (matches == 1)
        return CAL_OK;
    CAL_AUTO char *choices = cal_join_names(models);
    if (wanted)
        return cal_fail(err, CAL_INVALID, "unknown_file_name",
                        "--file-name '%s' does not pick one model of '%s'; choose from: %s", wanted,
                        label, choices);
    return cal_fail(err, CAL_INVALID, "file_name_required",
                    "the folder '%s' holds several models; give -o a folder for all of them, or "
                    "pick one with --file-name: %s",
                    label, choices);
}
