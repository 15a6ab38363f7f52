#include "storage/inspect.h"

#include "engine/base/file.h"
#include "engine/base/json.h"
#include "engine/base/text.h"
#include "storage/damage.h"
#include "storage/database.h"
#include "storage/files.h"
#include "storage/stamp.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

/* A store that is open for reading, in a transaction, and what has been found in it. */
typedef struct {
    cal_store *store;
    cal_stamp stamp;
    json_t *files; /* [{sha256, bytes, owners}]; the transaction's */
    json_t *known; /* the set of digests that the daemon has found damaged; the transaction's */
    json_int_t records;
    json_t *problems, *damaged;
} snapshot;

static void snapshot_clear(snapshot *self)
{
    cal_store_free(self->store);
    json_decref(self->problems);
    json_decref(self->damaged);
}

static cal_status open_snapshot(const char *folder, snapshot *self, cal_error *err)
{
    CAL_TRY(cal_store_create(folder, &self->store, err));
    cal_store *store = self->store;
    CAL_TRY(cal_store_find_contents(store, err));
    if (flock(store->files_fd, LOCK_SH) != 0)
        return cal_fail(err, CAL_IO, "io_error", "cannot lock %s/files: %m", folder);
    self->stamp = cal_stamp_read(store);
    self->problems = json_array();
    self->damaged = json_array();
    CAL_TRY(cal_database_open(store, CAL_DATABASE_NAME, SQLITE_OPEN_READONLY, err));
    cal_store_begin(store, CAL_DURABLE);
    self->records = json_integer_value(cal_sql_row(store, "SELECT count(*) FROM records", ""));
    self->files = cal_sql(store,
                          "SELECT json_object('sha256', sha256, 'bytes', size_bytes,"
                          "  'owners', json_group_array(json_object('id', owner, 'type', type,"
                          "    'role', " CAL_SERIES_ROLE ", 'has_dataset', EXISTS ("
                          "      SELECT 1 FROM holds CROSS JOIN records ON id = held"
                          "      WHERE holder = owner))))"
                          " FROM files LEFT JOIN records ON id = owner GROUP BY sha256",
                          "");
    if (store->version >= CAL_FIRST_CHECKED_VERSION)
        self->known = cal_sql_row(store, "SELECT json_group_object(sha256, 1) FROM damaged", "");
    return store->failure.status == CAL_OK ? CAL_OK : cal_store_end(store, CAL_OK, err);
}

/* Each gives a sentence for every row that breaks a rule. */
static const char *const rules[] = {
    "SELECT json_quote('a row of ' || \"table\" || ' names a record that is gone')"
    " FROM pragma_foreign_key_check",

    "SELECT json_quote(id || ' disagrees with the sum of its fits') FROM records AS calibration"
    " WHERE type = 'calibration' AND (document ->> 'fits', document ->> 'samples') != ("
    "   SELECT count(*), ifnull(sum(document ->> 'samples'), 0) FROM records"
    "   WHERE parent = calibration.id)",

    "SELECT json_quote(id || ' has no file') FROM records"
    " WHERE type IN ('model', 'dataset', 'fit') AND id NOT IN (SELECT owner FROM files)",

    "SELECT json_quote(id || ' disagrees with the queue') FROM records WHERE type = 'job'"
    " AND (document ->> 'state' IN ('queued', 'running')) != (id IN (SELECT job FROM queue))",
};

/* Ends the transaction. */
static void check_database(snapshot *self)
{
    cal_store *store = self->store;
    const json_t *signs = cal_database_damage(store);
    for (size_t i = 0; i < json_array_size(signs); i++)
        json_array_append_new(self->problems,
                              cal_json_format(CAL_DATABASE_NAME " is damaged: %s",
                                              json_string_value(json_array_get(signs, i))));
    CAL_EACH (rule, rules, CAL_COUNT(rules))
        json_array_extend(self->problems, cal_sql(store, *rule, ""));
    cal_error err;
    if (cal_store_end(store, cal_stamp_check(store, &self->stamp, &err), &err) != CAL_OK)
        json_array_append_new(self->problems, cal_json_text(err.detail));
}

static char *path_in(const char *folder, const json_t *row)
{
    return cal_format("%s/files/%s", folder, cal_json_string_at(row, "sha256"));
}

/* Whether the file is sound; otherwise it is listed, and the daemon is told. */
static bool check_file(snapshot *self, const json_t *row)
{
    CAL_AUTO char *path = path_in(self->store->folder, row);
    const char *digest = cal_json_string_at(row, "sha256");
    cal_digest found;
    cal_error err;
    bool is_readable = cal_digest_file(path, &found, &err) == CAL_OK;
    if (is_readable && cal_equal(found.hex, digest))
        return true;
    if (!is_readable && errno != ENOENT && errno != EIO) { /* such as a lack of rights */
        json_array_append_new(self->problems, cal_json_text(err.detail));
        return false;
    }
    json_array_append_new(self->damaged,
                          json_pack("{s:o, s:O, s:b}", "path", cal_json_text(path), "owners",
                                    json_object_get(row, "owners"), "is_known",
                                    json_object_get(self->known, digest) != NULL));
    cal_damage_note(self->store, digest);
    return false;
}

static json_t *describe(const snapshot *self)
{
    json_int_t bytes = 0;
    for (size_t i = 0; i < json_array_size(self->files); i++)
        bytes += json_integer_value(json_object_get(json_array_get(self->files, i), "bytes"));
    return json_pack("{s:I, s:I, s:I, s:O, s:O}", "records", self->records, "files",
                     (json_int_t)json_array_size(self->files), "bytes", bytes, "problems",
                     self->problems, "damaged", self->damaged);
}

cal_status cal_store_check(const char *folder, json_t **out, cal_error *err)
{
    CAL_SCOPED(snapshot) self = {0};
    CAL_TRY(open_snapshot(folder, &self, err));
    check_database(&self);
    for (size_t i = 0; i < json_array_size(self.files); i++)
        check_file(&self, json_array_get(self.files, i));
    *out = describe(&self);
    return CAL_OK;
}

static cal_status copy_file(const cal_store *store, const json_t *row, const char *destination,
                            cal_error *err)
{
    CAL_AUTO char *from = path_in(store->folder, row);
    CAL_AUTO char *to = path_in(destination, row);
    CAL_SCOPED(cal_mapping) content = {0};
    CAL_TRY(cal_mapping_open(from, &content, err));
    CAL_TRY(cal_file_write(to, content.bytes, content.size_bytes, err));
    return cal_give_to_owner_of(destination, to, err);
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
static cal_status copy_snapshot(snapshot *self, const char *destination, cal_error *err)
{
    CAL_AUTO char *files = cal_format("%s/files", destination);
    CAL_AUTO char *partial = cal_format("%s/partial.db", destination);
    CAL_AUTO char *database = cal_format("%s/" CAL_DATABASE_NAME, destination);
    CAL_TRY(copy_database(self->store, partial, err));
    check_database(self);

    if (mkdir(files, S_IRWXU) != 0)
        return cal_fail_errno(err, "cannot create %s", files);
    size_t index;
    const json_t *row;
    json_array_foreach (self->files, index, row)
        if (check_file(self, row))
            CAL_TRY(copy_file(self->store, row, destination, err));
    CAL_TRY(cal_give_to_owner_of(destination, files, err));
    CAL_TRY(cal_give_to_owner_of(destination, partial, err));
    /* A sync for each of many small files would take far longer than copying them. */
    CAL_TRY(cal_sync_folder(files, syncfs, err));
    if (rename(partial, database) != 0)
        return cal_fail_errno(err, "cannot create %s", database);
    return cal_sync_folder(destination, fsync, err);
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

cal_status cal_store_backup(const char *folder, const char *destination, json_t **out,
                            cal_error *err)
{
    CAL_SCOPED(snapshot) self = {0};
    CAL_TRY(open_snapshot(folder, &self, err));
    CAL_TRY(make_empty_folder(destination, err));
    CAL_TRY(copy_snapshot(&self, destination, err));
    *out = describe(&self);
    return CAL_OK;
}
