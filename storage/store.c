#include "engine/base/file.h"
#include "engine/base/text.h"
#include "storage/database.h"
#include "storage/files.h"
#include "storage/kept_files.h"
#include "storage/stamp.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

enum { RESERVE_BYTES = 1 << 20, LOCK_TRIES = 50, LOCK_PAUSE_MICROSECONDS = 20000 };

cal_status cal_sync_folder(const char *path, int (*how)(int fd), cal_error *err)
{
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return cal_fail_errno(err, "cannot open %s", path);
    cal_status status = how(fd) == 0 ? CAL_OK : cal_fail_errno(err, "cannot sync %s", path);
    close(fd);
    return status;
}

cal_status cal_give_to_owner_of(const char *model, const char *path, cal_error *err)
{
    struct stat info;
    if (geteuid() != 0 || stat(model, &info) != 0 || info.st_uid == 0 ||
        lchown(path, info.st_uid, info.st_gid) == 0)
        return CAL_OK;
    return cal_fail_errno(err, "cannot give %s to the owner of %s", path, model);
}

static cal_status make_folders(const char *path, cal_error *err)
{
    CAL_AUTO char *partial = cal_format("%s/", path);
    for (char *slash = strchr(partial + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (mkdir(partial, S_IRWXU) != 0 && errno != EEXIST && access(partial, F_OK) != 0)
            return cal_fail_errno(err, "cannot create the folder %s", partial);
        *slash = '/';
    }
    return CAL_OK;
}

cal_status cal_store_create(const char *folder, cal_store **out, cal_error *err)
{
    CAL_OWNED(cal_store) store = cal_alloc(1, sizeof *store);
    *store = (cal_store){.folder_fd = -1,
                         .files_fd = -1,
                         .stamp_fd = -1,
                         .owned = json_array(),
                         .suspects = json_object(),
                         .borrowed = json_object(),
                         .replaced = json_array(),
                         .found = json_object(),
                         .verdicts = json_object()};
    store->folder = realpath(folder, NULL);
    if (store->folder)
        store->folder_fd = open(store->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (store->folder_fd < 0)
        return cal_fail(err, CAL_IO, "io_error", "cannot open the data folder %s: %m", folder);
    json_auto_t *text = json_string(store->folder);
    if (!text)
        return cal_fail(err, CAL_INVALID, "invalid_path", "the data folder's path must be UTF-8");
    *out = CAL_TAKE(store);
    return CAL_OK;
}

cal_status cal_store_find_contents(cal_store *store, cal_error *err)
{
    struct stat info;
    store->files_fd = openat(store->folder_fd, "files", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (store->files_fd >= 0 && fstatat(store->folder_fd, CAL_DATABASE_NAME, &info, 0) == 0 &&
        info.st_size)
        return CAL_OK;
    return cal_fail(err, CAL_NOT_FOUND, "not_a_data_folder",
                    "%s is not a data folder: it needs files/, and a " CAL_DATABASE_NAME
                    " that is not empty",
                    store->folder);
}

/* A killed daemon's lock can outlive it for a moment, in a child that has yet to exec. */
cal_status cal_store_lock(const cal_store *store, cal_error *err)
{
    for (int tries = 1; flock(store->folder_fd, LOCK_EX | LOCK_NB) != 0; tries++) {
        if (errno != EWOULDBLOCK)
            return cal_fail_errno(err, "cannot lock %s", store->folder);
        if (tries == LOCK_TRIES)
            return cal_fail(err, CAL_CONFLICT, "folder_in_use",
                            "another calibd is already serving %s; stop it or use another "
                            "--data-dir",
                            store->folder);
        usleep(LOCK_PAUSE_MICROSECONDS);
    }
    return CAL_OK;
}

/* Opening a data folder deletes unowned files in these subfolders. calibd makes them only after it
 * has made the database's tables, so if they exist beside a database without tables, their contents
 * are not that database's to delete. */
static const char *const subfolders[] = {"files",       "uploads", "scratch",
                                         "checkpoints", "kept",    "to-mend"};

static cal_status refuse_subfolders(const cal_store *store, const char *database, cal_error *err)
{
    CAL_EACH (name, subfolders, CAL_COUNT(subfolders))
        if (faccessat(store->folder_fd, *name, F_OK, 0) == 0)
            return cal_fail(err, CAL_CONFLICT, "not_a_data_folder",
                            "%s has '%s' but %s " CAL_DATABASE_NAME
                            "; put the database or a backup of it back, or use an empty --data-dir",
                            store->folder, *name, database);
    return CAL_OK;
}

/* Asked before SQLite is, because it deletes the log of a database that has no bytes. */
static cal_status refuse_foreign_folder(const cal_store *store, cal_error *err)
{
    struct stat info;
    if (fstatat(store->folder_fd, CAL_DATABASE_NAME, &info, 0) != 0)
        return refuse_subfolders(store, "no", err);
    return info.st_size ? CAL_OK : refuse_subfolders(store, "an empty", err);
}

static cal_status lay_out_folder(cal_store *store, cal_error *err)
{
    CAL_EACH (name, subfolders, CAL_COUNT(subfolders)) {
        CAL_AUTO char *path = cal_format("%s/%s", store->folder, *name);
        if (strcmp(*name, "uploads") == 0 || strcmp(*name, "scratch") == 0)
            cal_remove_tree(path);
        CAL_TRY(make_folders(path, err));
    }
    store->files_fd = openat(store->folder_fd, "files", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (store->files_fd < 0)
        return cal_fail_errno(err, "cannot open %s/files", store->folder);
    return cal_sync_folder(store->folder, fsync, err);
}

static void suspect_file(sqlite3_context *context, int count, sqlite3_value **values)
{
    (void)count;
    cal_store *store = sqlite3_user_data(context);
    json_object_set_new(store->suspects, (const char *)sqlite3_value_text(values[0]), json_true());
}

/* Files that the database does not name are deleted, so it must be sound and no older than they
 * are. */
static cal_status refuse_untrusted_database(cal_store *store, cal_error *err)
{
    if (store->version == 0)
        return refuse_subfolders(store, "an empty", err);
    cal_stamp stamp = cal_stamp_read(store);
    cal_store_begin(store, CAL_DURABLE);
    const char *sign = json_string_value(json_array_get(cal_database_damage(store), 0));
    cal_status status = cal_store_end(store,
                                      sign ? cal_database_fail_damaged(store, sign, err)
                                           : cal_stamp_check(store, &stamp, err),
                                      err);
    /* Some damage only shows as a query that makes no sense. */
    if (status != CAL_OK && cal_equal(err->code, "database_error"))
        return cal_database_fail_damaged(store, err->detail, err);
    return status;
}

static cal_status open_database(cal_store *store, cal_error *err)
{
    CAL_TRY(cal_database_open(store, CAL_DATABASE_NAME, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE,
                              err));
    CAL_TRY(refuse_untrusted_database(store, err));
    CAL_TRY(cal_database_migrate(store, err));
    sqlite3_create_function(store->database, "suspect_file", 1, SQLITE_UTF8, store, suspect_file,
                            NULL, NULL);
    cal_database_script(store, "CREATE TEMP TRIGGER file_released AFTER DELETE ON files BEGIN"
                               "  SELECT suspect_file(old.sha256);"
                               "END");
    return cal_stamp_open(store, err);
}

static int64_t count_pages(cal_store *store)
{
    return json_integer_value(cal_sql_row(store, "PRAGMA page_count", ""));
}

cal_status cal_store_open(const char *folder, cal_store **out, cal_error *err)
{
    CAL_OWNED(cal_store) store = NULL;
    CAL_TRY(make_folders(folder, err));
    CAL_TRY(cal_store_create(folder, &store, err));
    CAL_TRY(cal_store_lock(store, err));
    CAL_TRY(refuse_foreign_folder(store, err));
    if (cal_disk_free_bytes(store->folder) < RESERVE_BYTES) /* opening takes some room too */
        cal_store_set_reserve(store, false);
    CAL_TRY(open_database(store, err));
    CAL_TRY(lay_out_folder(store, err));
    store->pages = count_pages(store);
    cal_store_set_reserve(store, true);
    *out = CAL_TAKE(store);
    return CAL_OK;
}

void cal_store_free(cal_store *store)
{
    if (!store)
        return;
    cal_database_close(store);
    if (store->files_fd >= 0)
        close(store->files_fd);
    if (store->stamp_fd >= 0)
        close(store->stamp_fd);
    if (store->folder_fd >= 0)
        close(store->folder_fd);
    for (size_t i = 0; i < json_array_size(store->replaced); i++)
        close((int)json_integer_value(json_array_get(store->replaced, i)));
    json_decref(store->owned);
    json_decref(store->suspects);
    json_decref(store->borrowed);
    json_decref(store->replaced);
    json_decref(store->found);
    json_decref(store->verdicts);
    free(store->folder);
    free(store);
}

const char *cal_store_folder(const cal_store *store)
{
    return store->folder;
}

static bool is_served(const cal_store *store)
{
    return store->stamp_fd >= 0;
}

/* A transaction writes each page to the log at most once, with a header and an entry in an index.
 */
static int64_t due_reserve_bytes(const cal_store *store)
{
    return (store->pages * (CAL_PAGE_BYTES + 64) / RESERVE_BYTES + 2) * RESERVE_BYTES;
}

void cal_store_begin(cal_store *store, cal_durability durability)
{
    if (is_served(store) && cal_disk_free_bytes(store->folder) < CAL_NEARLY_FULL_BYTES)
        cal_kept_files_trim(store->folder, 0);
    json_array_clear(store->owned);
    json_object_clear(store->found);
    if (durability != store->durability) {
        cal_database_script(store, durability == CAL_DURABLE ? "PRAGMA synchronous = FULL"
                                                             : "PRAGMA synchronous = NORMAL");
        if (store->failure.status == CAL_OK)
            store->durability = durability;
    }
    store->changes_at_begin = sqlite3_total_changes64(store->database);
    cal_sql(store, "BEGIN", "");
}

static void commit(cal_store *store)
{
    if (store->failure.status == CAL_OK && store->files_unsynced && fsync(store->files_fd) != 0)
        cal_fail_errno(&store->failure, "cannot sync %s/files", store->folder);
    bool syncs = store->durability == CAL_DURABLE &&
                 sqlite3_total_changes64(store->database) != store->changes_at_begin;
    cal_stamp stamp = syncs ? cal_stamp_next(store) : (cal_stamp){0};
    if (syncs)
        store->pages = count_pages(store);
    if (store->failure.status != CAL_OK)
        return;
    cal_sql(store, "COMMIT", "");
    if (store->failure.status != CAL_OK) {
        store->in_doubt = true;
    } else if (syncs) {
        store->in_doubt = false;
        cal_stamp_write(store, &stamp);
        if (is_served(store) && store->reserved_bytes >= 0 &&
            store->reserved_bytes < due_reserve_bytes(store))
            cal_store_set_reserve(store, true);
    }
}

cal_status cal_store_end(cal_store *store, cal_status status, cal_error *err)
{
    if (status == CAL_OK && !sqlite3_get_autocommit(store->database))
        commit(store);
    /* Some failures have rolled back already. */
    if (!sqlite3_get_autocommit(store->database))
        sqlite3_exec(store->database, "ROLLBACK", NULL, NULL, NULL);
    store->files_unsynced = false;
    if (store->failure.status == CAL_OK)
        return status;
    if (store->failure.status == CAL_NO_SPACE) /* a quota may be met on a disk that has room */
        cal_kept_files_trim(store->folder, 0);
    *err = store->failure;
    store->failure.status = CAL_OK;
    return err->status;
}

json_t *cal_store_own(cal_store *store, json_t *value)
{
    json_array_append_new(store->owned, value);
    return value;
}

/* Moves the log into the database and frees its space, unless a backup is reading it. */
static void empty_log(const cal_store *store)
{
    if (!store->database)
        return;
    sqlite3_busy_timeout(store->database, 0);
    sqlite3_wal_checkpoint_v2(store->database, NULL, SQLITE_CHECKPOINT_TRUNCATE, NULL, NULL);
    sqlite3_busy_timeout(store->database, CAL_BUSY_TIMEOUT_MS);
}

void cal_store_set_reserve(cal_store *store, bool held)
{
    if (!held) {
        unlinkat(store->folder_fd, "reserve", 0);
        store->reserved_bytes = -1;
    }
    if (store->reserved_bytes < 0)
        empty_log(store);
    if (!held)
        return;
    store->reserved_bytes = 0;
    int fd = openat(store->folder_fd, "reserve", O_WRONLY | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (fd < 0)
        return;
    int64_t room_bytes = lseek(fd, 0, SEEK_END) + (int64_t)cal_disk_free_bytes(store->folder);
    (void)fallocate(fd, 0, 0, CAL_MIN(due_reserve_bytes(store), room_bytes));
    store->reserved_bytes = CAL_MAX(lseek(fd, 0, SEEK_END), 0);
    close(fd);
}

uint64_t cal_disk_free_bytes(const char *folder)
{
    struct statvfs disk;
    if (statvfs(folder, &disk) != 0)
        return 0;
    /* Some file systems do not state their size. */
    return disk.f_blocks ? (uint64_t)disk.f_bavail * disk.f_frsize : INT64_MAX / 2;
}
