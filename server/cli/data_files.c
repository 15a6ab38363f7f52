#include "server/cli/data_files.h"

#include "engine/base/text.h"
#include "engine/data/formats/paths.h"
#include "server/cli/local_files.h"

#include <string.h>

/* Takes over the strings. */
static void add_file(cal_data_files *files, cal_data_file file)
{
    cal_record_input(file.path);
    CAL_PUSH(files->items, files->count, file);
}

static cal_status add_folder(const char *folder, const char *prefix, cal_data_files *into,
                             cal_error *err)
{
    CAL_SCOPED(cal_name_list) names = {0};
    CAL_TRY(cal_list_folder(folder, &names, err));
    if (names.count == 0)
        return cal_fail(err, CAL_INVALID, "empty_dataset", "the folder '%s' holds no files",
                        folder);
    const char *slash = folder[strlen(folder) - 1] == '/' ? "" : "/";
    CAL_EACH (name, names.items, names.count)
        add_file(into, (cal_data_file){.path = cal_format("%s%s%s", folder, slash, *name),
                                       .member = cal_format("%s%s", prefix, *name)});
    return CAL_OK;
}

/* Its name decides only where its bytes leave the format open, as between text and CSV. */
static cal_status detect_format(const char *path, const cal_file_format **out, bool *by_name,
                                cal_error *err)
{
    cal_extent file;
    const cal_file_format *named = NULL;
    CAL_TRY(cal_upload_stream_check(path, err));
    CAL_TRY(cal_extent_open(path, &file, err));
    cal_status status = cal_file_format_detect(file, NULL, out, err);
    if (status == CAL_OK)
        status = cal_file_format_detect(file, path, &named, err);
    *by_name = named && named != *out && (!*out || (*out)->evidence == CAL_TOLD_BY_NAME);
    *out = *by_name ? named : *out;
    if (status == CAL_OK && !*out)
        status = cal_file_format_refuse(file, cal_path_text(path).text, err);
    cal_extent_close(&file);
    return status;
}

/* `prefix` is NULL for the only argument. In an archive some formats need their extension. */
static cal_status add_named_file(const char *path, const char *prefix, cal_data_files *into,
                                 cal_error *err)
{
    const cal_file_format *format = NULL;
    bool by_name = false;
    CAL_TRY(detect_format(path, &format, &by_name, err));
    cal_data_file file = {.path = cal_strdup(path), .named = prefix ? format : NULL};
    bool unmarked =
        format->evidence >= CAL_TOLD_BY_BOTH && !cal_path_has_extension(path, format->extensions);
    if (prefix || by_name)
        file.member = cal_format("%s%s%s%s", prefix ? prefix : "", cal_path_base(path),
                                 unmarked ? "." : "", unmarked ? format->extensions[0] : "");
    add_file(into, file);
    return CAL_OK;
}

/* Neighbours such as input_ids.npy and attention_mask.npy are the arrays of the same samples. */
static bool belong_together(const char *a, const char *b)
{
    size_t folder_length = (size_t)(cal_path_base(a) - a);
    static const char *const arrays[] = {"npy", "pb", "bin", "raw", NULL};
    return cal_path_has_extension(a, arrays) && cal_path_has_extension(b, arrays) &&
           !cal_equal(a, b) && cal_path_base(b) == b + folder_length &&
           strncmp(a, b, folder_length) == 0;
}

cal_status cal_data_files_find(char *const *paths, size_t count, cal_data_files *out,
                               cal_error *err)
{
    out->from_several_arguments = count > 1;
    out->uploaded = json_object();
    if (count == 1)
        return cal_is_folder(*paths) ? add_folder(*paths, "", out, err)
                                     : add_named_file(*paths, NULL, out, err);
    size_t number = 0;
    for (size_t i = 0; i < count; i++) {
        /* Numbered folders keep the order, and files of the same name apart. */
        number += i == 0 || !belong_together(paths[i - 1], paths[i]);
        CAL_AUTO char *prefix = cal_format("%zu/", number);
        CAL_TRY(cal_is_folder(paths[i]) ? add_folder(paths[i], prefix, out, err)
                                        : add_named_file(paths[i], prefix, out, err));
    }
    return CAL_OK;
}

void cal_data_files_clear(cal_data_files *files)
{
    CAL_EACH (file, files->items, files->count) {
        free(file->path);
        free(file->member);
    }
    free(files->items);
    json_decref(files->uploaded);
}

cal_status cal_data_files_pack(cal_data_files *files, const char *choice, cal_upload_stream *into,
                               cal_error *err)
{
    files->is_packed = true;
    CAL_EACH (file, files->items, files->count) {
        if (choice && choice[file - files->items] != '1')
            continue;
        file->sent = true;
        CAL_TRY(cal_upload_stream_add(into, file->path, file->member, err));
    }
    return CAL_OK;
}
