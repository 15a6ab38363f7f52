#include "storage/inspect.h"

#include "engine/base/file.h"
#include "engine/base/json.h"
#include "engine/base/text.h"
#include "storage/database.h"
#include "storage/files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

/* Opens a store for reading, in a transaction that lasts until it is freed. */
static cal_status open_snapshot(const char *folder, cal_store **out, cal_error *err)
{
    CAL_OWNED(cal_store) store = NULL;
    CAL_TRY(cal_store_create(folder, &store, err));
    store->files_fd = openat(store->folder_fd, "files", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (store->files_fd < 0 || faccessat(store->folder_fd, CAL_DATABASE_NAME, F_OK, 0) != 0)
        return cal_fail(err, CAL_NOT_FOUND, "not_a_data_folder",
                        "%s is not a data folder: it needs " CAL_DATABASE_NAME " and files/",
                        folder);
    if (flock(store->files_fd, LOCK_SH) != 0)
        return cal_fail(err, CAL_IO, "io_error", "cannot lock %s/files: %m", folder);
    int version = 0;
    CAL_TRY(cal_database_open(store, SQLITE_OPEN_READONLY, &version, err));
    cal_store_begin(store, CAL_DURABLE);
    *out = CAL_TAKE(store);
    return CAL_OK;
}

static json_t *list_files(cal_store *store)
{
    return cal_sql(store,
                   "SELECT json_object('sha256', sha256, 'bytes', size_bytes, 'owner', min(owner))"
                   " FROM files GROUP BY sha256",
                   "");
}

static cal_status copy_file(const cal_store *store, const char *digest, const char *destination,
                            cal_error *err)
{
    CAL_AUTO char *from = cal_format("%s/files/%s", store->folder, digest);
    CAL_AUTO char *to = cal_format("%s/files/%s", destination, digest);
    CAL_SCOPED(cal_mapping) content = {0};
    CAL_TRY(cal_mapping_open(from, &content, err));
    CAL_TRY(cal_file_write(to, content.bytes, content.size_bytes, err));
    cal_file copy = {.path = to};
    CAL_TRY(cal_file_hash(&copy, true, err));
    CAL_TRY(cal_file_sync(&copy, err));
    if (!cal_equal(copy.digest.hex, digest))
        return cal_fail(err, CAL_IO, "damaged_file", "%s is damaged; run `calibd check`", from);
    return CAL_OK;
}

static cal_status copy_database(const cal_store *store, const char *path, cal_error *err)
{
    sqlite3 *copy = NULL;
    int code = sqlite3_open(path, &copy);
    sqlite3_backup *backup =
        code == SQLITE_OK ? sqlite3_backup_init(copy, "main", store->database, "main") : NULL;
    code = backup ? sqlite3_backup_step(backup, -1) : sqlite3_errcode(copy);
    sqlite3_backup_finish(backup);
    sqlite3_close(copy);
    if (code != SQLITE_DONE)
        return cal_fail(err, CAL_IO, "io_error", "cannot write %s: %s", path, sqlite3_errstr(code));
    return CAL_OK;
}

/* The database gets its name last, so an interrupted backup is never taken for a whole one. */
static cal_status copy_snapshot(cal_store *store, const char *destination, cal_error *err)
{
    CAL_AUTO char *files = cal_format("%s/files", destination);
    CAL_AUTO char *partial = cal_format("%s/partial.db", destination);
    CAL_AUTO char *database = cal_format("%s/" CAL_DATABASE_NAME, destination);
    json_t *rows = list_files(store);
    if (store->failure.status == CAL_OK)
        CAL_TRY(copy_database(store, partial, err));
    CAL_TRY(cal_store_end(store, CAL_OK, err));

    if (mkdir(files, S_IRWXU) != 0)
        return cal_fail_errno(err, "cannot create %s", files);
    size_t index;
    const json_t *row;
    json_array_foreach (rows, index, row)
        CAL_TRY(copy_file(store, cal_json_string_at(row, "sha256"), destination, err));
    CAL_TRY(cal_sync_folder(files, err));
    if (rename(partial, database) != 0)
        return cal_fail_errno(err, "cannot create %s", database);
    return cal_sync_folder(destination, err);
}

static int count_entry(const struct dirent *entry)
{
    return !cal_is_one_of(entry->d_name, CAL_NAMES(".", "..", "lost+found"));
}

static cal_status make_empty_folder(const char *path, cal_error *err)
{
    if (mkdir(path, S_IRWXU) == 0)
        return CAL_OK;
    DIR *folder = errno == EEXIST ? opendir(path) : NULL;
    if (!folder)
        return cal_fail_errno(err, "cannot create %s", path);
    int entries = 0;
    for (const struct dirent *entry; (entry = readdir(folder));)
        entries += count_entry(entry);
    closedir(folder);
    if (entries)
        return cal_fail(err, CAL_CONFLICT, "not_empty", "%s is not empty; name a new folder", path);
    return CAL_OK;
}

cal_status cal_store_backup(const char *folder, const char *destination, cal_error *err)
{
    CAL_OWNED(cal_store) store = NULL;
    CAL_TRY(open_snapshot(folder, &store, err));
    CAL_TRY(make_empty_folder(destination, err));
    return copy_snapshot(store, destination, err);
}

/* Each gives a sentence for every row that breaks a rule. */
static const char *const rules[] = {
    "SELECT json_quote('database: ' || integrity_check) FROM pragma_integrity_check"
    " WHERE integrity_check != 'ok'",

    "SELECT json_quote('a row of ' || \"table\" || ' names a record that is gone')"
    " FROM pragma_foreign_key_check",

    "SELECT json_quote(id || ' disagrees with the sum of its fits') FROM records AS calibration"
    " WHERE type = 'calibration' AND (document ->> 'fits', document ->> 'samples') != ("
    "   SELECT count(*), ifnull(sum(document ->> 'samples'), 0) FROM records"
    "   WHERE parent = calibration.id)",

    "SELECT json_quote(id || ' has no file') FROM records WHERE (type IN ('model', 'dataset', "
    "'fit')"
    "   OR (type = 'calibration' AND document ->> 'fits' > 0))"
    " AND id NOT IN (SELECT owner FROM files)",

    "SELECT json_quote(id || ' disagrees with the queue') FROM records WHERE type = 'job'"
    " AND (document ->> 'state' IN ('queued', 'running')) != (id IN (SELECT job FROM queue))",
};

static void check_file(const cal_store *store, const json_t *row, json_t *problems)
{
    const char *digest = cal_json_string_at(row, "sha256");
    const char *owner = cal_json_string_at(row, "owner");
    CAL_AUTO char *path = cal_format("%s/files/%s", store->folder, digest);
    cal_digest found;
    cal_error err;
    if (cal_digest_file(path, &found, &err) != CAL_OK)
        json_array_append_new(problems, cal_json_format("%s: %s", owner, err.detail));
    else if (!cal_equal(found.hex, digest))
        json_array_append_new(problems, cal_json_format("%s: %s is damaged", owner, path));
}

cal_status cal_store_check(const char *folder, json_t **out, cal_error *err)
{
    CAL_OWNED(cal_store) store = NULL;
    CAL_TRY(open_snapshot(folder, &store, err));
    json_t *problems = json_array();
    CAL_EACH (rule, rules, CAL_COUNT(rules))
        json_array_extend(problems, cal_sql(store, *rule, ""));
    json_t *files = list_files(store);
    json_int_t records = json_integer_value(cal_sql_row(store, "SELECT count(*) FROM records", ""));
    json_int_t bytes = (json_int_t)cal_files_total_bytes(store);
    if (cal_store_end(store, CAL_OK, err) != CAL_OK)
        json_array_append_new(problems, cal_json_text(err->detail));

    size_t index;
    const json_t *row;
    json_array_foreach (files, index, row)
        check_file(store, row, problems);
    *out = json_pack("{s:I, s:I, s:I, s:o}", "records", records, "files",
                     (json_int_t)json_array_size(files), "bytes", bytes, "problems", problems);
    return CAL_OK;
}
