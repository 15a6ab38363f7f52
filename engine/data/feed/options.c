#include "engine/data/feed/options.h"

#include "engine/base/fields.h"
#include "engine/base/text.h"
#include "engine/data/feed/constants.h"
#include "engine/data/feed/feed.h"

#include <float.h>

enum { DEFAULT_SEED = 2016, MAX_BATCH_SIZE = 1 << 20, MAX_COLUMNS = 1 << 18, MAX_PATTERNS = 100 };

static json_t *read_pairs(const cal_fields *fields, const char *key, const char *meaning)
{
    cal_fields pairs = cal_fields_enter(fields, key, NULL);
    const char *name;
    json_t *value;
    json_object_foreach (pairs.object, name, value)
        if (!json_is_string(value))
            cal_field_fail(&pairs, name, "must be a string: %s", meaning);
    return pairs.object;
}

static json_t *read_constants(const cal_fields *fields)
{
    cal_fields constants = cal_fields_enter(fields, "constants", NULL);
    const char *name;
    json_t *value;
    json_object_foreach (constants.object, name, value)
        if (!cal_constant_is_valid(value))
            cal_field_fail(&constants, name,
                           "must be a number, a boolean, a rectangular list of them, or "
                           "{\"shape\": [...], \"value\": number}");
    return constants.object;
}

static json_t *read_names(const cal_fields *fields, const char *key, size_t most)
{
    json_t *names = NULL;
    if (cal_field_strings(fields, key, &names) &&
        (json_array_size(names) == 0 || json_array_size(names) > most))
        cal_field_fail(fields, key, "must list from 1 to %zu names", most);
    return names;
}

static cal_text_options read_text(const cal_fields *fields)
{
    cal_fields text = cal_fields_enter(fields, "text", CAL_NAMES("length", "pad", "join", "unit"));
    cal_text_options out = {.given = text.object != NULL};
    cal_field_integer(&text, "length", 1, CAL_MAX_TEXT_LENGTH, &out.length);
    out.has_pad = cal_field_bool(&text, "pad", &out.pad);
    out.has_join = cal_field_bool(&text, "join", &out.join);
    int unit = CAL_UNIT_AUTO;
    cal_field_choice(&text, "unit", CAL_NAMES("auto", "line", "file"), &unit);
    out.unit = (cal_text_unit)unit;
    return out;
}

static char read_character(const cal_fields *fields, const char *key, const char *const *choices)
{
    int index = 0;
    return cal_field_choice(fields, key, choices, &index) ? *choices[index] : '\0';
}

static cal_csv_options read_csv(const cal_fields *fields)
{
    cal_fields csv = cal_fields_enter(fields, "csv", CAL_NAMES("delimiter", "decimal", "header"));
    cal_csv_options out = {read_character(&csv, "delimiter", CAL_NAMES(",", ";", "\t", "|", " ")),
                           .given = csv.object != NULL};
    out.decimal = read_character(&csv, "decimal", CAL_NAMES(".", ","));
    bool header = false;
    if (cal_field_bool(&csv, "header", &header))
        out.header = header ? CAL_HEADER_PRESENT : CAL_HEADER_ABSENT;
    return out;
}

/* A processor's configuration may be given as `preprocess`, whether it is for images or sound. */
static cal_status read_steps(const cal_fields *fields, cal_fit_options *out, cal_error *err)
{
    const json_t *images = cal_field(fields, "preprocess"), *sound = cal_field(fields, "sound");
    const json_t *inner = json_object_get(images, "image_processor");
    inner = inner ? inner : json_object_get(images, "feature_extractor");
    images = json_is_object(inner) ? inner : images;
    bool moved = !sound && cal_is_sound_config(images);
    out->has_sound = sound || moved;
    out->has_preprocess = images && !moved;
    if (out->has_sound)
        CAL_TRY(cal_sound_steps_parse(moved ? images : sound, moved ? "preprocess" : "fit.sound",
                                      &out->sound, err));
    return out->has_preprocess ? cal_preprocess_parse(images, &out->preprocess, err) : CAL_OK;
}

cal_status cal_fit_options_parse(const json_t *json, cal_fit_options *out, cal_error *err)
{
    *out = (cal_fit_options){.seed = DEFAULT_SEED};
    cal_fields fields =
        cal_fields_open(json, "fit",
                        CAL_NAMES("dataset", "batch_size", "num_samples", "seed", "preprocess",
                                  "inputs", "constants", "layout", "carry", "max_drift", "text",
                                  "sound", "csv", "columns", "files"),
                        err);
    const char *dataset = NULL;
    cal_field_string(&fields, "dataset", &dataset);
    double max_drift = 0;
    if (cal_field_number(&fields, "max_drift", -DBL_MAX, DBL_MAX, &max_drift) && max_drift <= 0)
        cal_field_fail(&fields, "max_drift", "must be a positive number");
    cal_field_integer(&fields, "batch_size", 1, MAX_BATCH_SIZE, &out->batch_size);
    cal_field_integer(&fields, "num_samples", 1, INT64_MAX, &out->num_samples);
    cal_field_integer(&fields, "seed", 0, INT64_MAX, &out->seed);
    int layout = 0;
    cal_field_choice(&fields, "layout", CAL_NAMES("samples", "feeds"), &layout);
    out->feeds = layout == 1;
    if (out->feeds && out->batch_size > 1)
        cal_field_fail(&fields, "batch_size",
                       "cannot be used with layout \"feeds\", where each file or line is one run");
    out->inputs = read_pairs(&fields, "inputs", "the name of the array that feeds this input");
    out->carry = read_pairs(&fields, "carry", "the name of the output that feeds this input");
    out->constants = read_constants(&fields);
    out->columns = read_names(&fields, "columns", MAX_COLUMNS);
    out->files = read_names(&fields, "files", MAX_PATTERNS);
    out->text = read_text(&fields);
    out->csv = read_csv(&fields);
    CAL_TRY(err->status);
    return read_steps(&fields, out, err);
}

cal_status cal_fit_options_check(const json_t *options, cal_error *err)
{
    cal_fit_options parsed;
    return cal_fit_options_parse(options, &parsed, err);
}

json_t *cal_fit_options_preparation(const json_t *json)
{
    json_t *kept = json_object();
    for (const char *const *key = CAL_NAMES("preprocess", "sound", "text", "columns", "constants",
                                            "carry", "batch_size");
         *key; key++)
        json_object_set_new(kept, *key, json_deep_copy(json_object_get(json, *key)));
    return kept;
}
