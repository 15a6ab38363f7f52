#include "server/cli/variants.h"

#include "engine/base/file.h"
#include "engine/base/json.h"
#include "engine/base/text.h"
#include "engine/data/formats/paths.h"
#include "server/cli/arguments.h"
#include "server/cli/model_names.h"

#include <onnx.pb-c.h>
#include <string.h>

static const cal_variant all_variants[CAL_VARIANT_COUNT] = {
    {"fp32", "", NULL},
    {"q8", "_quantized", "{}"},
    {"fp16", "_fp16", "{\"target\": \"webgpu\", \"weights\": \"float16\", \"cache\": \"float16\"}"},
    {"q4", "_q4", "{\"target\": \"webgpu\", \"weights\": \"int4\", \"activations\": \"float\"}"},
    {"q4f16", "_q4f16", "{\"target\": \"webgpu\", \"weights\": \"int4\", \"cache\": \"float16\"}"},
};

static const cal_variant *find_variant(const cal_variants *variants, const char *name)
{
    CAL_EACH (variant, variants->items, variants->count)
        if (cal_equal((*variant)->name, name))
            return *variant;
    return NULL;
}

cal_status cal_variants_parse(const char *text, const json_t *recipe, cal_variants *out,
                              cal_error *err)
{
    for (const char *const *key = CAL_NAMES("target", "weights", "activations", "cache"); *key;
         key++)
        if (json_object_get(recipe, *key))
            return cal_fail(err, CAL_INVALID, "usage",
                            "each of --variants has its own %s; leave that out of --recipe", *key);
    CAL_AUTO char *copy = cal_strdup(text);
    for (char *rest = copy, *name; (name = strsep(&rest, ","));) {
        name += strspn(name, " ");
        const cal_variant *found = NULL;
        CAL_EACH (variant, all_variants, CAL_COUNT(all_variants))
            found = cal_equal(variant->name, name) ? variant : found;
        if (!found)
            return cal_fail(err, CAL_INVALID, "usage",
                            "'%s' is no variant; --variants takes any of fp32,q8,fp16,q4,q4f16",
                            name);
        if (!find_variant(out, name))
            out->items[out->count++] = found;
    }
    return CAL_OK;
}

json_t *cal_variant_fields(const cal_variant *variant)
{
    return variant->fields ? json_loads(variant->fields, 0, NULL) : NULL;
}

char *cal_loader_data_name(const char *model, size_t index)
{
    return index ? cal_format("%s_data_%zu", model, index) : cal_format("%s_data", model);
}

/* {a model's file name: how many files of external data it has} */
static json_t *count_data_files(const cal_written_folder *written)
{
    json_t *counts = json_object();
    CAL_EACH (name, written->models->items, written->models->count) {
        CAL_AUTO char *model = cal_format("%s/%s", written->folder, *name);
        for (size_t count = 0;; count++) {
            CAL_AUTO char *data = cal_loader_data_name(model, count);
            if (!cal_is_file(data))
                break;
            json_object_set_new(counts, cal_path_base(*name), json_integer((json_int_t)count + 1));
        }
    }
    return counts;
}

static bool takes_float16_cache(const char *path)
{
    CAL_SCOPED(cal_mapping) file = {0};
    if (cal_mapping_open(path, &file, &(cal_error){0}) != CAL_OK)
        return false;
    Onnx__ModelProto *model = onnx__model_proto__unpack(NULL, file.size_bytes, file.bytes);
    bool found = false;
    for (size_t i = 0; model && model->graph && i < model->graph->n_input; i++) {
        const Onnx__ValueInfoProto *input = model->graph->input[i];
        found |= input->name && strstr(input->name, "past_key_values") && input->type &&
                 input->type->value_case == ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE &&
                 input->type->tensor_type->elem_type == ONNX__TENSOR_PROTO__DATA_TYPE__FLOAT16;
    }
    onnx__model_proto__free_unpacked(model, NULL);
    return found;
}

/* {variant: "float16"} for those whose cache has that type. */
static json_t *list_cache_types(const cal_written_folder *written)
{
    json_t *types = json_object();
    CAL_EACH (variant, written->variants->items, written->has_cache ? written->variants->count : 0)
        CAL_EACH (name, written->models->items, written->models->count) {
            CAL_AUTO char *ending = cal_format("%s.onnx", (*variant)->suffix);
            CAL_AUTO char *path = cal_format("%s/%s", written->folder, *name);
            if (cal_equal(*name + cal_model_stem_length(*name), ending) &&
                takes_float16_cache(path))
                json_object_set_new(types, (*variant)->name, json_string("float16"));
        }
    return types;
}

/* Takes over the object. */
static void set_unless_empty(json_t *section, const char *key, json_t *object)
{
    if (json_object_size(object))
        json_object_set(section, key, object);
    else
        json_object_del(section, key);
    json_decref(object);
}

static void update_section(const cal_written_folder *written, json_t *section)
{
    const cal_variants *variants = written->variants;
    set_unless_empty(section, "use_external_data_format", count_data_files(written));
    const char *device;
    json_t *overrides;
    json_object_foreach (json_object_get(section, "device_config"), device, overrides) {
        json_object_del(overrides, "use_external_data_format");
        if (variants->count) {
            json_object_del(overrides, "kv_cache_dtype");
            if (!find_variant(variants, cal_json_string_at(overrides, "dtype")))
                json_object_del(overrides, "dtype");
        }
    }
    if (!variants->count)
        return;
    set_unless_empty(section, "kv_cache_dtype", list_cache_types(written));
    if (find_variant(variants, cal_json_string_at(section, "dtype")))
        return;
    /* Left to itself, it asks for q8 in a browser and for fp32 elsewhere. */
    if (find_variant(variants, "q8") && find_variant(variants, "fp32"))
        json_object_del(section, "dtype");
    else
        json_object_set_new(section, "dtype", json_string(variants->items[0]->name));
}

/* The section is replaced in the text, since jansson would refuse or respell some of the numbers
 * that configurations hold. */
cal_status cal_variants_update_config(const cal_written_folder *written, cal_error *err)
{
    static const char key[] = "\"transformers.js_config\"";
    CAL_AUTO char *path = cal_format("%s/config.json", written->folder), *text = NULL;
    if (cal_read_text(path, &text, &(cal_error){0}) != CAL_OK || !strchr(text, '{'))
        return CAL_OK;
    const char *start = strstr(text, key), *end = strchr(text, '{') + 1;
    json_auto_t *before = NULL;
    if (start) {
        json_error_t parsed;
        end = start + strlen(key) + strspn(start + strlen(key), ": \t\r\n");
        before = json_loads(end, JSON_DISABLE_EOF_CHECK, &parsed);
        end += parsed.position;
    } else if (written->variants->count) {
        before = json_object();
    }
    if (!json_is_object(before))
        return CAL_OK;
    json_auto_t *section = json_deep_copy(before);
    update_section(written, section);
    if (json_equal(section, before))
        return CAL_OK;
    bool needs_comma = !start && end[strspn(end, " \t\r\n")] != '}';
    CAL_AUTO char *spelled = json_dumps(section, 0);
    CAL_AUTO char *updated =
        cal_format("%.*s%s%s: %s%s%s", (int)((start ? start : end) - text), text,
                   start ? "" : "\n  ", key, spelled, needs_comma ? "," : "", end);
    return cal_file_write(path, updated, strlen(updated), err);
}
