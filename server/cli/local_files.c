#include "server/cli/local_files.h"

#include "engine/base/text.h"

#include <errno.h>
#include <fts.h>
#include <string.h>
#include <sys/stat.h>

void cal_name_list_add(cal_name_list *list, const char *name)
{
    CAL_PUSH(list->items, list->count, cal_strdup(name));
}

bool cal_name_list_has(const cal_name_list *list, const char *name)
{
    CAL_EACH (item, list->items, list->count)
        if (cal_equal(*item, name))
            return true;
    return false;
}

void cal_name_list_clear(cal_name_list *list)
{
    CAL_EACH (item, list->items, list->count)
        free(*item);
    free(list->items);
}

bool cal_is_folder(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

bool cal_is_file(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode);
}

char *cal_find_beside(const char *model, size_t top_length, const char *name)
{
    for (size_t length = strlen(model) + 1; length-- > top_length;) {
        if (length > 0 && model[length - 1] != '/')
            continue;
        CAL_AUTO char *path = cal_format("%.*s%s", (int)length, model, name);
        if (cal_is_file(path))
            return CAL_TAKE(path);
    }
    return NULL;
}

static int by_name(const FTSENT **a, const FTSENT **b)
{
    return strcmp((*a)->fts_name, (*b)->fts_name);
}

cal_status cal_list_folder(const char *folder, cal_name_list *names, cal_error *err)
{
    char *roots[] = {(char *)folder, NULL};
    FTS *walk = fts_open(roots, FTS_LOGICAL | FTS_NOCHDIR, by_name);
    if (!walk)
        return cal_fail_errno(err, "cannot list '%s'", folder);
    cal_status status = CAL_OK;
    for (FTSENT *entry; status == CAL_OK && (entry = fts_read(walk));) {
        int kind = entry->fts_info;
        if (entry->fts_level > 0 && entry->fts_name[0] == '.') {
            fts_set(walk, entry, FTS_SKIP);
        } else if (kind == FTS_F) {
            const char *name = entry->fts_path + strlen(folder);
            cal_name_list_add(names, name + strspn(name, "/"));
        } else if (kind == FTS_DNR || kind == FTS_ERR || kind == FTS_NS || kind == FTS_SLNONE) {
            errno = entry->fts_errno ? entry->fts_errno : ENOENT;
            status = cal_fail_errno(err, "cannot read '%s'", entry->fts_path);
        }
    }
    fts_close(walk);
    return status;
}

cal_status cal_make_folders_above(const char *path, cal_error *err)
{
    for (const char *at = path; (at = strchr(at + 1, '/'));) {
        CAL_AUTO char *above = cal_format("%.*s", (int)(at - path), path);
        if (mkdir(above, 0777) != 0 && errno != EEXIST)
            return cal_fail_errno(err, "cannot create '%s'", above);
    }
    return CAL_OK;
}

static json_t *inputs; /* an object, used as the set of their identities */

/* NULL when nothing is there. The caller frees it. */
static char *identity_of(const char *path)
{
    struct stat status;
    if (!path || stat(path, &status) != 0)
        return NULL;
    return cal_format("%jx:%jx", (uintmax_t)status.st_dev, (uintmax_t)status.st_ino);
}

void cal_record_input(const char *path)
{
    CAL_AUTO char *identity = identity_of(path);
    if (!inputs)
        inputs = json_object();
    json_object_set_new(inputs, identity, json_true());
}

bool cal_is_input(const char *path)
{
    CAL_AUTO char *identity = identity_of(path);
    return json_object_get(inputs, identity) != NULL;
}
