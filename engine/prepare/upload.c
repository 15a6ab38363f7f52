#include "engine/prepare/upload.h"

#include "engine/base/json.h"
#include "engine/data/formats/archive.h"
#include "engine/graph/edit.h"
#include "engine/graph/store.h"
#include "engine/prepare/passes.h"

#include <stdio.h>
#include <string.h>

/* What people send by mistake, by the bytes at its start. */
static const struct {
    size_t offset;
    const char *magic, *kind;
} foreign_formats[] = {
    {0, "version https://git-lfs", "a Git LFS pointer; fetch the real file with `git lfs pull`"},
    {0, "\x89HDF", "an HDF5 (Keras) file; convert it with tf2onnx"},
    {0, "GGUF", "a GGUF file; export the original model to ONNX"},
    {0, "\x80\x02", "a pickle, perhaps a PyTorch checkpoint; export it with torch.onnx.export"},
    {0, "\x80\x04", "a pickle; export the model to ONNX"},
    {0, "\x93NUMPY", "a NumPy array; upload it as a data set"},
    {0, "<", "HTML or XML, perhaps an error page; download the .onnx file again"},
    {0, "{", "JSON; send the file's bytes, as with curl --data-binary @model.onnx"},
    {0, "--", "a multipart form; send the file alone, as with curl --data-binary @model.onnx"},
    {4, "TFL3", "a TensorFlow Lite model; convert it with tf2onnx"},
    {4, "ORTM", "in ONNX Runtime's .ort format; upload the .onnx file that it was made from"},
    {8, "{\"", "a safetensors file, which has weights but no graph; export the model to ONNX"},
};

static void name_foreign_format(const cal_mapping *file, cal_error *err)
{
    CAL_EACH (format, foreign_formats, CAL_COUNT(foreign_formats)) {
        size_t length = strlen(format->magic);
        if (file->size_bytes >= format->offset + length &&
            !memcmp(file->bytes + format->offset, format->magic, length)) {
            cal_error_set(err, CAL_INVALID, "invalid_model",
                          "the file is not an ONNX model: it is %s", format->kind);
            return;
        }
    }
}

static cal_status load(cal_upload *upload, const char *data, const cal_limits *limits,
                       cal_error *err)
{
    CAL_SCOPED(cal_mapping) file = {0};
    CAL_TRY(cal_mapping_open(upload->path, &file, err));
    cal_status status =
        upload->file_name
            ? cal_model_load(upload->path, true, limits, &upload->model, err)
            : cal_model_parse(file.bytes, file.size_bytes, &(cal_weight_source){.file = data},
                              limits, &upload->model, err);
    if (status == CAL_INVALID && cal_equal(err->code, "invalid_model"))
        name_foreign_format(&file, err);
    CAL_TRY(status);
    upload->size_bytes = file.size_bytes + cal_model_mapped_bytes(upload->model);
    return CAL_OK;
}

static bool ends_with(const char *name, const char *end)
{
    return strlen(name) >= strlen(end) && !strcasecmp(name + strlen(name) - strlen(end), end);
}

static const char *find_member(const cal_members *members, const char *name)
{
    CAL_EACH (member, members->items, members->count)
        if (cal_equal(member->name, name))
            return member->name;
    return NULL;
}

/* The names that end so, as a list that ends with NULL. */
static const char **members_ending(const cal_members *members, const char *end, size_t *count)
{
    const char **names = cal_alloc(members->count + 1, sizeof *names);
    *count = 0;
    CAL_EACH (member, members->items, members->count)
        if (ends_with(member->name, end))
            names[(*count)++] = member->name;
    return names;
}

static cal_status choose_member(const cal_members *members, const char *wanted, char **out,
                                cal_error *err)
{
    size_t count = 0, matches = 0;
    CAL_AUTO const char **models = members_ending(members, ".onnx", &count);
    CAL_AUTO char *listed = cal_join_names(models);
    CAL_AUTO char *in_folder = cal_format("/%s", wanted ? wanted : "");
    CAL_AUTO const char **matching = members_ending(members, in_folder, &matches);
    const char *name = wanted ? find_member(members, wanted) : count == 1 ? models[0] : NULL;
    if (!name && wanted && matches == 1)
        name = matching[0];
    if (!name && !wanted && members->count == 1)
        name = members->items[0].name;
    if (name) {
        *out = cal_strdup(name);
        return CAL_OK;
    }
    if (!count)
        return cal_fail(err, CAL_INVALID, "invalid_model",
                        "the archive holds no .onnx file. If it is a PyTorch or Keras checkpoint, "
                        "export it to ONNX; if it is data, upload it as a data set");
    if (wanted)
        return cal_fail(err, CAL_INVALID, "unknown_file_name",
                        "file_name '%s' does not pick one file of the archive; choose from: %s",
                        wanted, listed);
    return cal_fail(err, CAL_INVALID, "file_name_required",
                    "the archive holds %zu models; pick one with ?file_name=, from: %s", count,
                    listed);
}

static cal_status expand(const json_t *source, const char *scratch, const cal_limits *limits,
                         cal_upload *out, cal_error *err)
{
    CAL_AUTO char *folder = cal_format("%s/upload-XXXXXX", scratch);
    if (!mkdtemp(folder))
        return cal_fail_errno(err, "cannot create a folder in %s", scratch);
    CAL_SCOPED(cal_members) members = {0};
    CAL_TRY(cal_archive_extract(cal_json_string_at(source, "path"), folder, limits, &members, err));
    CAL_TRY(choose_member(&members, cal_json_string_at(source, "file_name"), &out->file_name, err));
    out->path = cal_format("%s/%s", folder, out->file_name);
    const cal_member *config = cal_members_find_beside(&members, out->file_name, "config.json");
    out->config = config ? cal_format("%s/%s", folder, config->name) : NULL;
    return CAL_OK;
}

cal_status cal_upload_read(const json_t *source, const char *scratch, const cal_limits *limits,
                           cal_upload *out, cal_error *err)
{
    *out = (cal_upload){0};
    const char *path = cal_json_string_at(source, "path");
    if (!path)
        return cal_fail(err, CAL_INTERNAL, "internal_error", "the task names no model");
    cal_archive_kind kind = CAL_ARCHIVE_NONE;
    CAL_TRY(cal_archive_detect(path, &kind, err));
    if (kind == CAL_ARCHIVE_NONE)
        out->path = cal_strdup(path);
    else
        CAL_TRY(expand(source, scratch, limits, out, err));
    return load(out, cal_json_string_at(source, "data"), limits, err);
}

cal_status cal_upload_make_runnable(cal_upload *upload, cal_error *err)
{
    return cal_computes_in_bfloat16(upload->model) ? cal_widen(upload->model, CAL_BF16, err)
                                                   : CAL_OK;
}

cal_status cal_upload_open(const json_t *source, const char *scratch, const cal_limits *limits,
                           cal_upload *out, cal_error *err)
{
    CAL_TRY(cal_upload_read(source, scratch, limits, out, err));
    return cal_upload_make_runnable(out, err);
}

void cal_upload_clear(cal_upload *upload)
{
    cal_model_free(upload->model);
    free(upload->path);
    free(upload->file_name);
    free(upload->config);
    *upload = (cal_upload){0};
}

cal_status cal_upload_digest(const cal_upload *upload, const json_t *source, cal_digest *out,
                             cal_error *err)
{
    const char *known = upload->file_name ? NULL : cal_json_string_at(source, "sha256");
    if (known)
        (void)snprintf(out->hex, sizeof out->hex, "%s", known);
    else
        CAL_TRY(cal_digest_file(upload->path, out, err));
    if (!cal_model_mapped_bytes(upload->model))
        return CAL_OK;
    struct sha256_ctx hash;
    sha256_init(&hash);
    sha256_update(&hash, sizeof out->hex, (const uint8_t *)out->hex);
    size_t count = 0;
    CAL_AUTO cal_initializer **tensors =
        cal_message_collect(upload->model->proto, &onnx__tensor_proto__descriptor, &count);
    CAL_EACH (tensor, tensors, count)
        if ((*tensor)->raw_data.len)
            sha256_update(&hash, (*tensor)->raw_data.len, (*tensor)->raw_data.data);
    *out = cal_digest_finish(&hash);
    return CAL_OK;
}
