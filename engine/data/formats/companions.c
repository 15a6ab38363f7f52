#include "engine/data/formats/companions.h"

#include "engine/base/digest.h"
#include "engine/base/json.h"
#include "engine/base/text.h"
#include "engine/data/formats/archive.h"
#include "engine/data/formats/paths.h"

#include <string.h>
#include <strings.h>

enum { MAX_FILE_BYTES = 64 << 20 };

const char *const cal_companion_names[] = {"config.json",
                                           "config_sentence_transformers.json",
                                           "genai_config.json",
                                           "generation_config.json",
                                           "modules.json",
                                           "preprocessor_config.json",
                                           "processor_config.json",
                                           "sentence_bert_config.json",
                                           "special_tokens_map.json",
                                           "tokenizer.json",
                                           "tokenizer_config.json",
                                           "vocab.json",
                                           NULL};

bool cal_is_companion(const char *path)
{
    static const char *const others[] = {"added_tokens.json", "merges.txt", "vocab.txt", NULL};
    static const char *const notices[] = {"readme", "license", "licence", "copying"};
    const char *base = cal_path_base(path);
    CAL_EACH (notice, notices, CAL_COUNT(notices))
        if (strcspn(base, ".") == strlen(*notice) && !strncasecmp(base, *notice, strlen(*notice)))
            return true;
    return cal_is_one_of(base, cal_companion_names) || cal_is_one_of(base, others);
}

typedef struct cal_shared_value {
    const cal_shared_kind *kind;
    cal_digest of_data; /* of the data set's own files, which come before the model's */
    void *value;
} shared_value;

void cal_model_files_clear(cal_model_files *model)
{
    if (model->opened)
        cal_extent_close(&model->archive);
    cal_spill_clear(&model->spill);
    free(model->files);
    CAL_EACH (shared, model->shared, model->shared_count) {
        shared->kind->clear(shared->value);
        free(shared->value);
    }
    free(model->shared);
    *model = (cal_model_files){0};
}

void cal_companions_clear(cal_companions *companions)
{
    free(companions->of_data);
    cal_model_files_clear(&companions->no_model);
    *companions = (cal_companions){0};
}

static cal_model_files *model_of(cal_companions *companions)
{
    return companions->model ? companions->model : &companions->no_model;
}

void cal_companions_add(cal_companions *companions, const char *path, cal_extent file)
{
    int index = cal_name_index(cal_path_base(path), cal_companion_names);
    if (index >= 0)
        CAL_PUSH(companions->of_data, companions->data_count,
                 (cal_companion){cal_companion_names[index], file});
}

/* The chosen model's path in its archive. */
static const char *find_model(const cal_members *members, const char *file_name)
{
    const char *found = "";
    CAL_EACH (member, members->items, members->count) {
        if (cal_equal(member->name, file_name))
            return member->name;
        if (file_name ? cal_path_ends_with(member->name, file_name)
                      : cal_path_has_extension(member->name, CAL_NAMES("onnx")))
            found = member->name;
    }
    return found;
}

static cal_status open_model(const cal_companions *companions, cal_model_files *model,
                             cal_error *err)
{
    if (model->opened || !model->path)
        return CAL_OK;
    cal_archive_kind kind = CAL_ARCHIVE_NONE;
    CAL_TRY(cal_archive_detect(model->path, &kind, err));
    model->opened = true;
    CAL_TRY(cal_extent_open(model->path, &model->archive, err));
    if (kind == CAL_ARCHIVE_NONE)
        return CAL_OK;
    model->spill.folder = companions->spill.folder;
    cal_expansion expansion = {.spill = &model->spill,
                               .limit_bytes = companions->limits.expanded_bytes,
                               .most_member_bytes = MAX_FILE_BYTES};
    CAL_SCOPED(cal_members) members = {0};
    CAL_TRY(cal_archive_list(model->archive, "the model", &expansion, &members, err));
    const char *chosen = find_model(&members, model->file_name);
    for (const char *const *name = cal_companion_names; *name; name++) {
        const cal_member *member = cal_members_find_beside(&members, chosen, *name);
        if (member)
            CAL_PUSH(model->files, model->file_count, (cal_companion){*name, member->extent});
    }
    return CAL_OK;
}

/* Configurations hold numbers that jansson refuses: Infinity, and 1e30 in full for "no limit". Each
 * is overwritten with a large one of the same length. */
static void shorten_numbers(char *text)
{
    enum { MOST_DIGITS = 18 };
    for (char *at = text; (at = strpbrk(at, ":,["));) {
        at += 1 + strspn(at + 1, " \r\n");
        size_t length = strspn(at, "0123456789");
        if (length > MOST_DIGITS && strchr(",\r\n }]", at[length]))
            memset(at + MOST_DIGITS, ' ', length - MOST_DIGITS);
        else if (!strncmp(at, "Infinity", strlen("Infinity")))
            memset(mempcpy(at, "1e300", strlen("1e300")), ' ', strlen("ity"));
    }
}

/* A vocabulary may hold U+0000, which jansson refuses too. No text that is fed has one, so it
 * becomes U+FDEF, which Unicode keeps out of text as well. */
static void replace_nuls(char *text)
{
    for (char *at = text; (at = strchr(at, '\\')) && at[1]; at += 2)
        if (!strncmp(at + 1, "u0000", strlen("u0000")))
            mempcpy(at + 1, "ufdef", strlen("ufdef"));
}

static cal_status parse(const cal_companions *companions, const cal_companion *companion,
                        json_t **out, cal_error *err)
{
    if (companion->file.size_bytes > MAX_FILE_BYTES)
        return cal_fail(err, CAL_TOO_LARGE, "file_too_large",
                        "%s is larger than the limit of %d MiB", companion->name,
                        MAX_FILE_BYTES >> 20);
    CAL_AUTO char *text = NULL;
    size_t size_bytes = 0;
    CAL_TRY(cal_extent_load(companion->file, MAX_FILE_BYTES, &text, &size_bytes, err));
    if (!cal_equal(companion->name, "tokenizer.json"))
        shorten_numbers(text);
    replace_nuls(text);
    return cal_json_parse(text, size_bytes, companions->limits.json_depth, companion->name, out,
                          err);
}

static cal_status load_among(const cal_companions *companions, const cal_companion *files,
                             size_t count, const char *name, json_t **out, cal_error *err)
{
    json_auto_t *first = NULL;
    CAL_EACH (file, files, count) {
        if (!cal_equal(file->name, name))
            continue;
        json_auto_t *other = NULL;
        CAL_TRY(parse(companions, file, first ? &other : &first, err));
        if (other && !json_equal(first, other))
            return CAL_OK;
    }
    *out = json_incref(first);
    return CAL_OK;
}

static bool data_has(const cal_companions *companions, const char *name)
{
    CAL_EACH (file, companions->of_data, companions->data_count)
        if (cal_equal(file->name, name))
            return true;
    return false;
}

cal_status cal_companions_load(cal_companions *companions, const char *name, json_t **out,
                               cal_error *err)
{
    *out = NULL;
    if (data_has(companions, name))
        return load_among(companions, companions->of_data, companions->data_count, name, out, err);
    cal_model_files *model = model_of(companions);
    CAL_TRY(open_model(companions, model, err));
    return load_among(companions, model->files, model->file_count, name, out, err);
}

static cal_status digest_own_files(const cal_companions *companions, cal_digest *out,
                                   cal_error *err)
{
    struct sha256_ctx hash;
    sha256_init(&hash);
    CAL_EACH (companion, companions->of_data, companions->data_count) {
        CAL_AUTO char *text = NULL;
        size_t size_bytes = 0;
        CAL_TRY(cal_extent_load(companion->file, MAX_FILE_BYTES, &text, &size_bytes, err));
        sha256_update(&hash, strlen(companion->name) + 1, (const uint8_t *)companion->name);
        sha256_update(&hash, size_bytes + 1, (const uint8_t *)text);
    }
    *out = cal_digest_finish(&hash);
    return CAL_OK;
}

cal_status cal_companions_share(cal_companions *companions, const cal_shared_kind *kind,
                                const void **out, cal_error *err)
{
    cal_model_files *model = model_of(companions);
    shared_value made = {.kind = kind};
    CAL_TRY(digest_own_files(companions, &made.of_data, err));
    CAL_EACH (shared, model->shared, model->shared_count) {
        *out = shared->value;
        if (shared->kind == kind && cal_equal(shared->of_data.hex, made.of_data.hex))
            return CAL_OK;
    }
    CAL_AUTO void *value = cal_alloc(1, kind->size_bytes);
    if (kind->make(companions, value, err) != CAL_OK) {
        kind->clear(value);
        return err->status;
    }
    *out = made.value = CAL_TAKE(value);
    CAL_PUSH(model->shared, model->shared_count, made);
    return CAL_OK;
}

cal_status cal_companions_load_processor(cal_companions *companions, const char *const *parts,
                                         json_t **out, const char **source, cal_error *err)
{
    static const char nested[] = "processor_config.json", flat[] = "preprocessor_config.json";
    json_auto_t *processor = NULL;
    if (!data_has(companions, flat))
        CAL_TRY(cal_companions_load(companions, nested, &processor, err));
    for (*source = nested; *parts; parts++) {
        if (json_is_object(json_object_get(processor, *parts))) {
            *out = json_incref(json_object_get(processor, *parts));
            return CAL_OK;
        }
    }
    *source = flat;
    return cal_companions_load(companions, flat, out, err);
}
