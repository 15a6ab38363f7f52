#include "storage/kept_files.h"

#include "engine/base/kept.h"
#include "storage/database.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* This bounds the time that it takes to look through the folder. */
enum { MOST_FILES = 4096 };

typedef struct {
    char *path;
    int64_t size_bytes;
    double used;
} kept_file;

typedef struct {
    kept_file *files;
    size_t count;
    int64_t size_bytes;
} listing;

static void listing_clear(listing *self)
{
    CAL_EACH (file, self->files, self->count)
        free(file->path);
    free(self->files);
}

/* The files in folder/subfolder whose names begin with `start`. */
static listing list_files(const char *folder, const char *subfolder, const char *start)
{
    listing found = {0};
    CAL_AUTO char *path = cal_format("%s/%s", folder, subfolder);
    DIR *entries = opendir(path);
    if (!entries)
        return found;
    for (const struct dirent *entry; (entry = readdir(entries));) {
        struct stat info;
        if (strncmp(entry->d_name, start, strlen(start)) != 0 ||
            fstatat(dirfd(entries), entry->d_name, &info, AT_SYMLINK_NOFOLLOW) != 0 ||
            !S_ISREG(info.st_mode))
            continue;
        kept_file file = {cal_format("%s/%s", path, entry->d_name), info.st_size,
                          (double)info.st_mtim.tv_sec + (double)info.st_mtim.tv_nsec / 1e9};
        CAL_PUSH(found.files, found.count, file);
        found.size_bytes += file.size_bytes;
    }
    closedir(entries);
    return found;
}

char *cal_kept_files_prefix(const char *folder, const char *calibration, int64_t revision)
{
    return cal_format("%s/kept/%s.%" PRId64 ".", folder, calibration, revision);
}

bool cal_kept_files_adopt(const char *scratch, const char *prefix)
{
    CAL_SCOPED(listing) made = list_files(scratch, ".", CAL_KEPT_NEW);
    CAL_EACH (file, made.files, made.count) {
        CAL_AUTO char *path =
            cal_format("%s%s", prefix, basename(file->path) + strlen(CAL_KEPT_NEW));
        (void)rename(file->path, path);
    }
    return made.count;
}

static int compare_use(const void *a, const void *b)
{
    double first = ((const kept_file *)a)->used, second = ((const kept_file *)b)->used;
    return (first > second) - (first < second);
}

bool cal_kept_files_trim(const char *folder, int64_t most_bytes)
{
    CAL_SCOPED(listing) kept = list_files(folder, "kept", "");
    if (!kept.count)
        return false;
    int64_t half = (kept.size_bytes + (int64_t)cal_disk_free_bytes(folder)) / 2;
    qsort(kept.files, kept.count, sizeof *kept.files, compare_use);
    bool evicted = false;
    for (size_t i = 0; i < kept.count; i++) {
        if (kept.size_bytes <= CAL_MIN(most_bytes, half) && kept.count - i <= MOST_FILES)
            break;
        evicted |= unlink(kept.files[i].path) == 0;
        kept.size_bytes -= kept.files[i].size_bytes;
    }
    return evicted;
}

int64_t cal_kept_files_bytes(const char *folder)
{
    CAL_SCOPED(listing) kept = list_files(folder, "kept", "");
    return kept.size_bytes;
}

void cal_kept_files_forget(cal_store *store, const char *calibration)
{
    CAL_SCOPED(listing) kept = list_files(store->folder, "kept", calibration ? calibration : "");
    cal_store_begin(store, store->durability);
    CAL_EACH (file, kept.files, kept.count) {
        bool is_current = cal_sql_row(store,
                                      "SELECT 1 FROM records"
                                      " WHERE id = substr(?1, 1, instr(?1, '.') - 1)"
                                      " AND ?1 GLOB id || '.' || (document ->> 'revision') || '.*'",
                                      "s", basename(file->path));
        if (!is_current)
            unlink(file->path);
    }
    cal_store_end(store, CAL_OK, &(cal_error){0});
}
