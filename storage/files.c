#include "storage/files.h"

#include "engine/base/json.h"
#include "engine/base/text.h"
#include "storage/damage.h"
#include "storage/database.h"
#include "storage/stamp.h"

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

static bool is_owned(cal_store *store, const char *digest)
{
    return cal_sql_row(store, "SELECT 1 FROM files WHERE sha256 = ? LIMIT 1", "s", digest);
}

static json_t *path_of(cal_store *store, const char *digest)
{
    return cal_store_own(store, json_sprintf("%s/files/%s", store->folder, digest));
}

/* A descriptor that puts off the freeing of a file's blocks, or -1 if the file is small. */
static int open_if_large(const cal_store *store, const char *digest)
{
    struct stat info;
    bool large = fstatat(store->files_fd, digest, &info, 0) == 0 && info.st_size > LARGE_FILE_BYTES;
    return large ? openat(store->files_fd, digest, O_RDONLY | O_CLOEXEC) : -1;
}

static void move_in(cal_store *store, const cal_file *file)
{
    const char *digest = file->digest.hex;
    const char *path = json_string_value(path_of(store, digest));
    if (cal_equal(file->path, path) ||
        (is_owned(store, digest) && cal_file_condition(store, path) == CAL_SOUND) ||
        store->failure.status != CAL_OK)
        return;
    int old = open_if_large(store, digest);
    if (old >= 0)
        json_array_append_new(store->replaced, json_integer(old));
    if (renameat(AT_FDCWD, file->path, store->files_fd, digest) != 0) {
        cal_fail_errno(&store->failure, "cannot store a file in %s/files", store->folder);
        return;
    }
    store->files_unsynced = true;
    json_object_set_new(store->suspects, digest, json_true()); /* in case of a rollback */
    cal_file_note_sound(store, path);
}

static void insert_row(cal_store *store, const char *owner, const char *role, const cal_file *file)
{
    cal_sql(store, "INSERT INTO files (owner, role, sha256, size_bytes) VALUES (?, ?, ?, ?)",
            "sssi", owner, role, file->digest.hex, (int64_t)file->size_bytes);
}

void cal_file_put(cal_store *store, const char *owner, const char *role, const cal_file *file)
{
    move_in(store, file);
    cal_file_drop(store, owner, role);
    insert_row(store, owner, role, file);
}

/* An appended file has the role "ROLE+NUMBER", and a comma is the character after the plus. */
#define OF_SERIES "owner = ?1 AND role >= ?2 AND role < ?2 || ','"

void cal_file_append(cal_store *store, const char *owner, const char *role, const cal_file *file)
{
    const json_t *count =
        cal_sql_row(store, "SELECT count(*) FROM files WHERE " OF_SERIES, "ss", owner, role);
    CAL_AUTO char *numbered = cal_format("%s+%09lld", role, json_integer_value(count));
    move_in(store, file);
    insert_row(store, owner, numbered, file);
}

void cal_file_drop(cal_store *store, const char *owner, const char *role)
{
    cal_sql(store, "DELETE FROM files WHERE " OF_SERIES, "ss", owner, role);
}

static json_t *find_rows(cal_store *store, const char *owner, const char *role)
{
    return cal_sql(
        store, "SELECT json_array(sha256, size_bytes) FROM files WHERE " OF_SERIES " ORDER BY role",
        "ss", owner, role);
}

static cal_file file_of_row(cal_store *store, const char *owner, const char *role,
                            const json_t *row)
{
    cal_file file = {0};
    const char *digest = json_string_value(json_array_get(row, 0));
    if (!digest)
        return file;
    snprintf(file.digest.hex, sizeof file.digest.hex, "%s", digest);
    file.size_bytes = (uint64_t)json_integer_value(json_array_get(row, 1));
    file.path = json_string_value(path_of(store, digest));
    json_object_set_new(store->found, file.path,
                        json_pack("{ss ss}", "owner", owner, "role", role));
    return file;
}

cal_file cal_file_find(cal_store *store, const char *owner, const char *role)
{
    return file_of_row(store, owner, role, json_array_get(find_rows(store, owner, role), 0));
}

cal_file cal_file_find_by_digest(cal_store *store, const char *digest)
{
    const json_t *row = cal_sql_row(store,
                                    "SELECT json_array(sha256, size_bytes, owner, " CAL_SERIES_ROLE
                                    ") FROM files WHERE sha256 = ? LIMIT 1",
                                    "s", digest);
    return file_of_row(store, json_string_value(json_array_get(row, 2)),
                       json_string_value(json_array_get(row, 3)), row);
}

cal_file_series cal_file_find_series(cal_store *store, const char *owner, const char *role)
{
    cal_file_series series = {.paths = cal_store_own(store, json_array())};
    const json_t *rows = find_rows(store, owner, role);
    for (size_t i = 0; i < json_array_size(rows); i++) {
        cal_file file = file_of_row(store, owner, role, json_array_get(rows, i));
        json_array_append_new(series.paths, json_string(file.path));
        *(i ? &series.appended_bytes : &series.first_bytes) += file.size_bytes;
    }
    return series;
}

const json_t *cal_file_found(const cal_store *store, const char *path)
{
    return json_object_get(store->found, path);
}

json_t *cal_file_owners(cal_store *store, const char *path)
{
    return cal_sql(store,
                   "SELECT json_object('id', id, 'type', type, 'role', " CAL_SERIES_ROLE ")"
                   " FROM files JOIN records ON id = owner WHERE sha256 = ? AND type != 'job'"
                   " ORDER BY sequence",
                   "s", basename(path));
}

void cal_files_borrow(cal_store *store, const json_t *paths, int change)
{
    for (size_t i = 0; i < json_array_size(paths); i++) {
        const char *digest = basename(json_string_value(json_array_get(paths, i)));
        json_int_t readers = json_integer_value(json_object_get(store->borrowed, digest)) + change;
        if (readers > 0)
            json_object_set_new(store->borrowed, digest, json_integer(readers));
        else
            json_object_del(store->borrowed, digest);
    }
}

bool cal_is_digest(const char *name)
{
    size_t length = strlen(name);
    return length + 1 == sizeof(cal_digest) && strspn(name, "0123456789abcdef") == length;
}

json_t *cal_files_unowned(cal_store *store)
{
    json_t *digests = cal_store_own(store, json_array());
    CAL_AUTO char *path = cal_format("%s/files", store->folder);
    DIR *folder = opendir(path);
    if (!folder)
        return digests;
    size_t kept = json_array_size(store->owned);
    for (const struct dirent *entry; (entry = readdir(folder));) {
        if (cal_is_digest(entry->d_name) && !is_owned(store, entry->d_name) &&
            store->failure.status == CAL_OK)
            json_array_append_new(digests, json_string(entry->d_name));
        json_array_remove(store->owned,
                          kept); /* the query's rows, of which there may be millions */
    }
    closedir(folder);
    return digests;
}

void cal_files_suspect_unowned(cal_store *store)
{
    const json_t *digests = cal_files_unowned(store);
    if (!json_array_size(digests))
        return;
    /* The database may have been damaged or replaced since it was opened. */
    const char *verdict = json_string_value(cal_sql_row(
        store, "SELECT json_quote(integrity_check) FROM pragma_integrity_check('files')", ""));
    cal_stamp stamp = cal_stamp_read(store);
    if (verdict && !cal_equal(verdict, "ok"))
        cal_database_fail_damaged(store, verdict, &store->failure);
    else if (verdict && cal_stamp_check(store, &stamp, &store->failure) == CAL_OK)
        for (size_t i = 0; i < json_array_size(digests); i++)
            json_object_set_new(store->suspects, json_string_value(json_array_get(digests, i)),
                                json_true());
}

static void delete_file(cal_store *store, const char *digest,
                        void (*close_later)(void *user, int fd), void *user)
{
    int fd = open_if_large(store, digest);
    unlinkat(store->files_fd, digest, 0);
    json_object_del(store->verdicts, digest);
    if (fd >= 0)
        close_later(user, fd);
}

bool cal_files_sweep(cal_store *store, void (*close_later)(void *user, int fd), void *user)
{
    for (size_t i = 0; i < json_array_size(store->replaced); i++)
        close_later(user, (int)json_integer_value(json_array_get(store->replaced, i)));
    json_array_clear(store->replaced);
    if (!json_object_size(store->suspects) || store->in_doubt ||
        flock(store->files_fd, LOCK_EX | LOCK_NB) != 0)
        return false;
    bool deleted = false;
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
        deleted |= !owned;
        json_object_del(store->suspects, digest);
    }
    cal_error ignored; /* what is left waits for the next sweep */
    cal_store_end(store, CAL_OK, &ignored);
    flock(store->files_fd, LOCK_UN);
    return deleted;
}
