#include "storage/files.h"

#include "engine/base/json.h"
#include "storage/database.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

enum { READ_BYTES = 1 << 18, LARGE_FILE_BYTES = 4 << 20 };

static cal_status hash_descriptor(int fd, cal_file *file, cal_error *err)
{
    struct stat info;
    if (fstat(fd, &info) != 0 || !S_ISREG(info.st_mode))
        return cal_fail(err, CAL_INTERNAL, "internal_error", "%s is not a file", file->path);

    CAL_AUTO uint8_t *block = cal_alloc(READ_BYTES, 1);
    struct sha256_ctx hash;
    sha256_init(&hash);
    file->size_bytes = 0;
    for (ssize_t count; (count = read(fd, block, READ_BYTES)) != 0;) {
        if (count < 0)
            return cal_fail_errno(err, "cannot read %s", file->path);
        sha256_update(&hash, (size_t)count, block);
        file->size_bytes += (uint64_t)count;
    }
    file->digest = cal_digest_finish(&hash);
    return CAL_OK;
}

static int open_plain(const cal_file *file)
{
    return open(file->path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
}

cal_status cal_file_hash(cal_file *file, bool will_sync, cal_error *err)
{
    int fd = open_plain(file);
    if (fd < 0)
        return cal_fail_errno(err, "cannot open %s", file->path);
    if (will_sync)
        (void)sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE);
    cal_status status = hash_descriptor(fd, file, err);
    close(fd);
    return status;
}

cal_status cal_file_sync(const cal_file *file, cal_error *err)
{
    int fd = open_plain(file);
    if (fd < 0)
        return cal_fail_errno(err, "cannot open %s", file->path);
    cal_status status =
        fdatasync(fd) == 0 ? CAL_OK : cal_fail_errno(err, "cannot sync %s", file->path);
    close(fd);
    return status;
}

static void link_file(cal_store *store, const cal_file *file)
{
    const char *name = file->digest.hex;
    if (linkat(AT_FDCWD, file->path, store->files_fd, name, 0) == 0 || errno == EEXIST)
        return;
    /* Some shared volumes have no hard links. */
    bool unsupported = errno == EPERM || errno == EOPNOTSUPP;
    if (!unsupported || renameat(AT_FDCWD, file->path, store->files_fd, name) != 0)
        cal_fail_errno(&store->failure, "cannot store a file in %s/files", store->folder);
}

static bool is_owned(cal_store *store, const char *digest)
{
    return cal_sql_row(store, "SELECT 1 FROM files WHERE sha256 = ? LIMIT 1", "s", digest);
}

void cal_file_put(cal_store *store, const char *owner, const char *role, const cal_file *file)
{
    const char *digest = file->digest.hex;
    if (!is_owned(store, digest) && store->failure.status == CAL_OK) {
        link_file(store, file);
        store->files_unsynced = true;
        json_object_set_new(store->suspects, digest, json_true()); /* in case of a rollback */
    }
    cal_file_drop(store, owner, role);
    cal_sql(store, "INSERT INTO files (owner, role, sha256, size_bytes) VALUES (?, ?, ?, ?)",
            "sssi", owner, role, digest, (int64_t)file->size_bytes);
}

void cal_file_drop(cal_store *store, const char *owner, const char *role)
{
    cal_sql(store, "DELETE FROM files WHERE owner = ? AND role = ?", "ss", owner, role);
}

cal_file cal_file_find(cal_store *store, const char *owner, const char *role)
{
    cal_file file = {0};
    const json_t *row = cal_sql_row(
        store, "SELECT json_array(sha256, size_bytes) FROM files WHERE owner = ? AND role = ?",
        "ss", owner, role);
    const char *digest = json_string_value(json_array_get(row, 0));
    if (!digest)
        return file;
    snprintf(file.digest.hex, sizeof file.digest.hex, "%s", digest);
    file.size_bytes = (uint64_t)json_integer_value(json_array_get(row, 1));
    file.path =
        json_string_value(cal_store_own(store, json_sprintf("%s/files/%s", store->folder, digest)));
    return file;
}

uint64_t cal_files_total_bytes(cal_store *store)
{
    return (uint64_t)json_integer_value(cal_sql_row(
        store,
        "SELECT ifnull(sum(size_bytes), 0) FROM (SELECT size_bytes FROM files GROUP BY sha256)",
        ""));
}

static void borrow_path(cal_store *store, const char *path, int change)
{
    static const char infix[] = "/files/";
    size_t length = strlen(store->folder);
    if (strncmp(path, store->folder, length) != 0 ||
        strncmp(path + length, infix, strlen(infix)) != 0)
        return;
    const char *digest = path + length + strlen(infix);
    json_int_t readers = json_integer_value(json_object_get(store->borrowed, digest)) + change;
    if (readers > 0)
        json_object_set_new(store->borrowed, digest, json_integer(readers));
    else
        json_object_del(store->borrowed, digest);
}

void cal_files_borrow(cal_store *store, json_t *task, int change)
{
    const char *key;
    size_t index;
    json_t *value;
    if (json_is_string(task))
        borrow_path(store, json_string_value(task), change);
    json_object_foreach (task, key, value)
        cal_files_borrow(store, value, change);
    json_array_foreach (task, index, value)
        cal_files_borrow(store, value, change);
}

static bool is_digest(const char *name)
{
    size_t length = strlen(name);
    return length + 1 == sizeof(cal_digest) && strspn(name, "0123456789abcdef") == length;
}

void cal_files_suspect_all(cal_store *store)
{
    CAL_AUTO char *path = cal_format("%s/files", store->folder);
    DIR *folder = opendir(path);
    if (!folder)
        return;
    for (const struct dirent *entry; (entry = readdir(folder));)
        if (is_digest(entry->d_name))
            json_object_set_new(store->suspects, entry->d_name, json_true());
    closedir(folder);
}

static void delete_file(const cal_store *store, const char *digest,
                        void (*close_later)(void *user, int fd), void *user)
{
    struct stat info;
    bool large = fstatat(store->files_fd, digest, &info, 0) == 0 && info.st_size > LARGE_FILE_BYTES;
    int fd = large ? openat(store->files_fd, digest, O_RDONLY | O_CLOEXEC) : -1;
    unlinkat(store->files_fd, digest, 0);
    if (fd >= 0)
        close_later(user, fd);
}

void cal_files_sweep(cal_store *store, void (*close_later)(void *user, int fd), void *user)
{
    if (!json_object_size(store->suspects) || store->in_doubt ||
        flock(store->files_fd, LOCK_EX | LOCK_NB) != 0)
        return;
    cal_store_begin(store, store->durability);
    const char *digest;
    json_t *value;
    void *next;
    json_object_foreach_safe(store->suspects, next, digest, value)
    {
        if (json_object_get(store->borrowed, digest))
            continue;
        bool owned = is_owned(store, digest);
        if (store->failure.status != CAL_OK)
            break;
        if (!owned)
            delete_file(store, digest, close_later, user);
        json_object_del(store->suspects, digest);
    }
    cal_error ignored; /* what is left waits for the next sweep */
    cal_store_end(store, CAL_OK, &ignored);
    flock(store->files_fd, LOCK_UN);
}
