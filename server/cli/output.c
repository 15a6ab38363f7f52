#include "server/cli/output.h"

#include "engine/base/file.h"
#include "engine/base/json.h"
#include "engine/base/text.h"
#include "engine/data/formats/paths.h"
#include "server/cli/local_files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static char *folder_of(const char *path)
{
    CAL_AUTO char *copy = cal_strdup(path);
    return cal_strdup(dirname(copy));
}

/* mkostemp and mkdtemp make a draft private, unlike any other new file. */
static void give_usual_mode(const char *path, mode_t mode)
{
    mode_t mask = umask(0);
    umask(mask);
    chmod(path, mode & ~mask);
}

cal_status cal_output_check(const char *path, cal_error *err)
{
    CAL_AUTO char *folder = folder_of(path);
    if (access(folder, W_OK | X_OK) != 0)
        return cal_fail_errno(err, "cannot write '%s' in '%s'", path, folder);
    if (!*cal_path_base(path) || (access(path, F_OK) == 0 && !cal_is_file(path)))
        return cal_fail(err, CAL_INVALID, "usage", "'%s' is a folder or a device; name a file",
                        path);
    if (cal_is_input(path))
        return cal_fail(err, CAL_INVALID, "usage",
                        "'%s' is an input and would be lost; name another output", path);
    return CAL_OK;
}

char *cal_output_resolve(const char *path)
{
    char *real = cal_is_folder(path) ? realpath(path, NULL) : NULL;
    CAL_AUTO char *folder = folder_of(path);
    if (real || cal_equal(folder, path))
        return real ? real : CAL_TAKE(folder);
    CAL_AUTO char *real_folder = cal_output_resolve(folder);
    return cal_format("%s/%s", real_folder, cal_path_base(path));
}

cal_status cal_output_file_open(const char *path, cal_output_file *out, cal_error *err)
{
    CAL_TRY(cal_output_check(path, err));
    CAL_AUTO char *folder = folder_of(path);
    CAL_AUTO char *draft_path = cal_format("%s/.calibd-XXXXXX", folder);
    int fd = mkostemp(draft_path, O_CLOEXEC);
    if (fd < 0)
        return cal_fail_errno(err, "cannot write in '%s'", folder);
    close(fd);
    give_usual_mode(draft_path, 0666);
    *out = (cal_output_file){.path = cal_strdup(path), .draft_path = CAL_TAKE(draft_path)};
    return CAL_OK;
}

cal_status cal_output_file_publish(cal_output_file *output, cal_error *err)
{
    if (output->draft_path && rename(output->draft_path, output->path) != 0)
        return cal_fail_errno(err, "cannot write '%s'", output->path);
    free(CAL_TAKE(output->draft_path));
    return CAL_OK;
}

void cal_output_file_clear(cal_output_file *output)
{
    if (output->draft_path)
        unlink(output->draft_path);
    free(output->draft_path);
    free(output->path);
}

cal_status cal_output_json(const json_t *json, const char *path, cal_error *err)
{
    CAL_SCOPED(cal_output_file) file = {0};
    CAL_TRY(cal_output_file_open(path, &file, err));
    CAL_TRY(cal_json_save(json, file.draft_path, err));
    return cal_output_file_publish(&file, err);
}

/* Not counting hidden files, as in a new clone, or the lost+found of a new file system. */
static cal_status list_entries(const char *path, cal_name_list *names, cal_error *err)
{
    DIR *folder = opendir(path);
    if (!folder)
        return cal_fail_errno(err, "cannot write '%s'", path);
    for (const struct dirent *entry; (entry = readdir(folder));)
        if (entry->d_name[0] != '.' && !cal_equal(entry->d_name, "lost+found"))
            cal_name_list_add(names, entry->d_name);
    closedir(folder);
    return CAL_OK;
}

cal_status cal_output_folder_open(const char *path, cal_output_folder *out, cal_error *err)
{
    int length = (int)strlen(path);
    while (length > 1 && path[length - 1] == '/')
        length--;
    out->path = cal_format("%.*s", length, path);
    CAL_SCOPED(cal_name_list) held = {0};
    bool exists = cal_is_folder(path);
    if (exists)
        CAL_TRY(list_entries(path, &held, err));
    if (held.count || (!exists && lstat(out->path, &(struct stat){0}) == 0))
        return cal_fail(err, CAL_INVALID, "usage",
                        "'%s' holds something already, which could be lost; name a new folder",
                        path);
    CAL_AUTO char *parent = exists ? cal_strdup(out->path) : folder_of(out->path);
    CAL_AUTO char *draft = cal_format("%s/.calibd-XXXXXX", parent);
    if (!mkdtemp(draft))
        return cal_fail_errno(err, "cannot write '%s'", path);
    out->draft_path = CAL_TAKE(draft);
    return CAL_OK;
}

cal_status cal_output_folder_place(const cal_output_folder *folder, const char *name, char **out,
                                   cal_error *err)
{
    *out = cal_format("%s/%s", folder->draft_path, name);
    return cal_make_folders_above(*out, err);
}

static int move_entry(const char *name, const char *from_folder, const char *to_folder)
{
    CAL_AUTO char *from = cal_format("%s/%s", from_folder, name);
    CAL_AUTO char *to = cal_format("%s/%s", to_folder, name);
    if (lstat(to, &(struct stat){0}) != 0)
        return rename(from, to);
    errno = EEXIST;
    return -1;
}

/* If one entry cannot be moved, those before it go back. */
static cal_status fill(const cal_output_folder *folder, cal_error *err)
{
    CAL_SCOPED(cal_name_list) names = {0};
    CAL_TRY(list_entries(folder->draft_path, &names, err));
    for (size_t i = 0; i < names.count; i++) {
        if (move_entry(names.items[i], folder->draft_path, folder->path) == 0)
            continue;
        cal_status status =
            cal_fail_errno(err, "cannot write '%s/%s'", folder->path, names.items[i]);
        while (i-- > 0)
            move_entry(names.items[i], folder->path, folder->draft_path);
        return status;
    }
    return CAL_OK;
}

cal_status cal_output_folder_publish(cal_output_folder *folder, cal_error *err)
{
    if (cal_is_folder(folder->path))
        return fill(folder, err);
    give_usual_mode(folder->draft_path, 0777);
    if (rename(folder->draft_path, folder->path) != 0)
        return cal_fail_errno(err, "cannot write '%s'", folder->path);
    free(CAL_TAKE(folder->draft_path));
    return CAL_OK;
}

void cal_output_folder_clear(cal_output_folder *folder)
{
    if (folder->draft_path)
        cal_remove_tree(folder->draft_path);
    free(folder->draft_path);
    free(folder->path);
}
