#include "server/cli/model_source.h"

#include "engine/base/text.h"
#include "engine/data/formats/archive.h"
#include "engine/data/formats/companions.h"
#include "engine/data/formats/paths.h"
#include "server/cli/external_data.h"
#include "server/cli/hub.h"
#include "server/cli/model_names.h"
#include "server/cli/model_settings.h"

#include <string.h>

cal_status cal_model_source_open(const char *argument, const char *file_name, bool whole_folder,
                                 cal_model_source *out, cal_error *err)
{
    out->argument = argument;
    if (cal_is_hub_name(argument))
        return cal_hub_fetch(argument, file_name, whole_folder, &out->path, &out->names, err);
    out->path = cal_strdup(argument);
    if (!cal_is_folder(argument))
        return CAL_OK;
    CAL_TRY(cal_list_folder(argument, &out->names, err));
    return cal_count_models(&out->names) ? CAL_OK : cal_fail_without_onnx(argument, NULL, err);
}

void cal_model_source_clear(cal_model_source *source)
{
    free(source->path);
    cal_name_list_clear(&source->names);
}

/* The hub keeps models in a folder called onnx, below their other files. */
static size_t top_length_of(const char *path)
{
    size_t length = (size_t)(cal_path_base(path) - path);
    CAL_AUTO char *folder = cal_format("%.*s", (int)length, path);
    return cal_path_ends_with(folder, "onnx/") ? length - strlen("onnx/") : length;
}

cal_status cal_model_source_as_folder(cal_model_source *source, cal_error *err)
{
    if (source->names.count)
        return CAL_OK;
    if (!cal_is_model_name(source->path))
        return cal_fail(err, CAL_INVALID, "usage",
                        "--variants needs a folder or an .onnx file, which '%s' is not",
                        source->path);
    CAL_AUTO char *model = CAL_TAKE(source->path);
    size_t top_length = top_length_of(model);
    source->path = top_length ? cal_format("%.*s", (int)top_length, model) : cal_strdup(".");
    cal_name_list_add(&source->names, model + top_length);
    for (const char *const *name = cal_companion_names; *name; name++) {
        CAL_AUTO char *found = cal_find_beside(model, top_length, *name);
        if (found)
            cal_name_list_add(&source->names, found + top_length);
    }
    return CAL_OK;
}

static cal_status add_companions(const char *model, size_t top_length, cal_upload_stream *into,
                                 cal_error *err)
{
    for (const char *const *name = cal_companion_names; *name; name++) {
        CAL_AUTO char *found = cal_find_beside(model, top_length, *name);
        if (found)
            CAL_TRY(cal_upload_stream_add(into, found, *name, err));
    }
    return CAL_OK;
}

/* Missing or forbidden external data is left for the daemon to name. */
static cal_status add_model(const char *path, size_t top_length, cal_model_streams *out,
                            cal_error *err)
{
    cal_archive_kind kind = CAL_ARCHIVE_NONE;
    CAL_SCOPED(cal_name_list) locations = {0};
    out->upload = cal_upload_stream_create();
    out->companions = cal_upload_stream_create();
    CAL_TRY(cal_upload_stream_check(path, err));
    CAL_TRY(cal_archive_detect(path, &kind, err));
    if (kind != CAL_ARCHIVE_NONE) {
        CAL_TRY(cal_upload_stream_add(out->companions, path, NULL, err));
        return cal_upload_stream_add(out->upload, path, NULL, err);
    }
    CAL_TRY(cal_external_data_list(path, &locations, err));
    CAL_TRY(add_companions(path, top_length, out->companions, err));
    if (!cal_upload_stream_size_bytes(out->companions))
        cal_upload_stream_free(CAL_TAKE(out->companions));
    if (!locations.count && !out->companions)
        return cal_upload_stream_add(out->upload, path, NULL, err);

    CAL_TRY(cal_upload_stream_add(out->upload, path, "model.onnx", err));
    int folder_length = (int)(cal_path_base(path) - path);
    CAL_EACH (location, locations.items, locations.count) {
        CAL_AUTO char *data_path = cal_format("%.*s%s", folder_length, path, *location);
        if (cal_is_file(data_path))
            CAL_TRY(cal_upload_stream_add(out->upload, data_path, *location, err));
    }
    return add_companions(path, top_length, out->upload, err);
}

cal_status cal_model_streams_find(const cal_model_source *source, const char *file_name,
                                  cal_model_streams *out, cal_error *err)
{
    if (!source->names.count) {
        out->file_name = file_name;
        return add_model(source->path, top_length_of(source->path), out, err);
    }
    const char *name = NULL;
    CAL_TRY(cal_pick_model(&source->names, file_name, source->argument, &name, err));
    CAL_AUTO char *path = cal_format("%s/%s", source->path, name);
    return add_model(path, CAL_MIN(strlen(source->path) + 1, top_length_of(path)), out, err);
}

void cal_model_streams_clear(cal_model_streams *files)
{
    cal_upload_stream_free(files->upload);
    cal_upload_stream_free(files->companions);
}
