#include "storage/recover.h"

#include "engine/base/text.h"
#include "storage/database.h"
#include "storage/files.h"
#include "storage/kept_files.h"
#include "storage/salvage.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define NEW_NAME "recovered.db"

/* These statements turn what storage/salvage.h found into the rows of a new database, whose
 * triggers make the terms and the totals. Nothing is believed as it stands. JSON must match its
 * checksum, and the other columns are taken from that JSON or compared with their copies in the
 * indexes. */
static const char *const rebuilding[] = {
    /* Rows whose JSON is sound. Version 1 has no checksums, and so one column fewer. */
    "CREATE TEMP TABLE sound AS SELECT key, c0, c1, iif(c0 IS NULL, c4, c2) AS json,"
    "  iif(c0 IS NULL, c5, c3) AS checksum FROM found_rows;"
    "DELETE FROM sound WHERE typeof(json) != 'text' OR NOT json_valid(json)"
    "  OR checksum != checksum(json);"
    "DELETE FROM sound WHERE checksum IS NULL"
    "  AND EXISTS (SELECT 1 FROM sound WHERE checksum IS NOT NULL)",

    "CREATE TEMP TABLE types (prefix, type);"
    "INSERT INTO types VALUES ('mod_', 'model'), ('dat_', 'dataset'), ('cal_', 'calibration'),"
    "  ('fit_', 'fit'), ('job_', 'job');"
    "CREATE TEMP TABLE documents AS SELECT key, json ->> 'id' AS id, type, json,"
    "    iif(type = 'fit', json ->> 'calibration', NULL) AS parent"
    "  FROM sound JOIN types ON prefix = substr(json ->> 'id', 1, 4) WHERE c0 IS NULL",

    /* A lost calibration is made anew for its fits, and is counted further down. Its pin keeps it
     * from expiring, and no recipe can be asking for its revision. */
    "CREATE TEMP TABLE rebuilt AS SELECT parent AS id, min(key) AS key, json_object('id', parent,"
    "    'name', NULL, 'labels', json('{}'), 'pinned', json('true'), 'created_by', NULL,"
    "    'model', (SELECT iif(c0 = parent, c1, c0) AS model FROM found_entries"
    "      WHERE width = 2 AND parent IN (c0, c1) AND model GLOB 'mod_*'"
    "      ORDER BY model IN (SELECT id FROM documents) DESC),"
    "    'samples', 0, 'batches', 0, 'fits', 0, 'revision', unixepoch(), 'enabled', json('true'),"
    "    'max_batches', NULL, 'verified', json('false'), 'created_at', min(json ->> 'created_at'),"
    "    'updated_at', max(json ->> 'updated_at')) AS json"
    "  FROM documents WHERE parent NOT IN (SELECT id FROM documents) GROUP BY parent;"
    "INSERT OR IGNORE INTO records (id, type, parent, document, checksum)"
    "  SELECT id, type, parent, json, checksum(json) FROM (SELECT * FROM documents"
    "    UNION ALL SELECT key, id, 'calibration', json, NULL FROM rebuilt) ORDER BY key",

    /* A row of `files` is in its table and in its index. If the two disagree or one is lost, a copy
     * counts only if its role is one that calibd uses and its file is there. */
    "CREATE TEMP TABLE copies AS"
    "  SELECT c0 AS owner, c1 AS role, c2 AS sha256, c3 AS size_bytes, 1 AS in_table"
    "    FROM found_entries WHERE width = 4 AND c0 IN (SELECT id FROM records)"
    "  UNION SELECT c1, c2, c0, NULL, 0 FROM found_entries"
    "    WHERE width = 3 AND c1 IN (SELECT id FROM records);"
    "CREATE TEMP TABLE believed AS"
    "  SELECT owner, role, sha256, max(size_bytes) AS size_bytes, max(in_table) AS in_table,"
    "    min(in_table) != max(in_table) AS agreed"
    "  FROM copies WHERE typeof(role) = 'text' AND length(sha256) = 64 GROUP BY owner, role, sha256"
    "  HAVING agreed OR (stored_bytes(sha256, max(size_bytes)) IS NOT NULL AND rtrim(role,"
    "    '0123456789') IN ('upload', 'prepared', 'nodes', 'config', 'statistics', 'statistics+',"
    "    'total', 'total+', 'model', 'data', 'report', 'recipe', 'ranges', 'rescaling', 'part ',"
    "    'runs-'));"
    "INSERT OR IGNORE INTO files"
    "  SELECT owner, role, sha256, coalesce(stored_bytes(sha256, size_bytes), size_bytes)"
    "  FROM believed WHERE in_table OR (owner, sha256) NOT IN ("
    "    SELECT owner, sha256 FROM believed WHERE in_table AND NOT agreed)"
    "  ORDER BY agreed DESC",

    "INSERT OR IGNORE INTO queue (job, calibration, writes, plan, checksum)"
    "  SELECT id, document ->> 'calibration', ifnull(json ->> 'writes', 0), json, checksum(json)"
    "  FROM sound JOIN records ON id = c1 WHERE json_type(json, '$.steps') = 'array'"
    "  AND document ->> 'state' IN ('queued', 'running') ORDER BY key",

    /* A job without its plan cannot end, and the other records are of no use without their file. */
    "DELETE FROM records WHERE iif(type = 'job',"
    "  document ->> 'state' IN ('queued', 'running') AND id NOT IN (SELECT job FROM queue),"
    "  type != 'calibration' AND id NOT IN ("
    "    SELECT owner FROM files WHERE role IN ('upload', 'statistics')))",

    /* Only a job's holds do not follow from its document. Either copy of one will do. */
    "INSERT OR IGNORE INTO holds"
    "  SELECT id, document ->> iif(type = 'fit', 'dataset', 'model') FROM records"
    "    WHERE type IN ('fit', 'calibration')"
    "  UNION SELECT * FROM (SELECT c0 AS holder, c1 AS held FROM found_entries WHERE width = 2"
    "      UNION SELECT c1, c0 FROM found_entries WHERE width = 2)"
    "    WHERE holder IN (SELECT job FROM queue) AND held IN (SELECT id FROM records)",

    /* A reply must be about a record that is there, and its key must be the one in its index. */
    "INSERT OR IGNORE INTO replies SELECT c0, min(c1, unixepoch()), json, checksum(json) FROM sound"
    "  WHERE typeof(c1) = 'integer' AND json ->> '$.body.id' IN (SELECT id FROM records)"
    "  AND length(c0) = 64 AND c0 NOT GLOB '*[^0-9a-f]*' AND ("
    "    c0 IN (SELECT c0 FROM found_entries WHERE width = 2) OR key NOT IN ("
    "      SELECT c1 FROM found_entries WHERE width = 2 AND typeof(c1) = 'integer'"
    "      AND length(c0) = 64 AND c0 NOT GLOB '*[^0-9a-f]*'))",

    /* A calibration that lost a fit is counted anew. */
    "CREATE TEMP TABLE recounted AS SELECT calibration.id, json_set(calibration.document,"
    "    '$.fits', count(fit.id), '$.revision', calibration.document ->> 'revision' + 1,"
    "    '$.samples', ifnull(sum(fit.document ->> 'samples'), 0),"
    "    '$.batches', ifnull(sum(fit.document ->> 'batches'), 0)) AS document"
    "  FROM records AS calibration LEFT JOIN records AS fit ON fit.parent = calibration.id"
    "  WHERE calibration.type = 'calibration' GROUP BY calibration.id"
    "  HAVING count(fit.id) != calibration.document ->> 'fits';"
    "UPDATE records SET document = recounted.document, checksum = checksum(recounted.document)"
    "  FROM recounted WHERE recounted.id = records.id;"
    "DELETE FROM files WHERE owner IN (SELECT id FROM recounted) AND role GLOB 'total*'",
};

/* The ids that were left out: those of sound rows, and those that only their index still has. */
static const char list_lost[] =
    "SELECT json_quote(id) FROM (SELECT id FROM documents UNION SELECT c0 FROM found_entries"
    "  WHERE width = 2 AND typeof(c1) = 'integer' AND c1 NOT IN (SELECT key FROM documents)"
    "  AND substr(c0, 1, 4) IN (SELECT prefix FROM types) AND c0 NOT GLOB '*[^a-z0-9_]*')"
    " WHERE id NOT IN (SELECT id FROM records)";

/* stored_bytes(SHA256, CLAIMED) gives a stored file's size. It is NULL if the file is lost, or if
 * it has another size than claimed and is itself what has changed. */
static void sql_stored_bytes(sqlite3_context *context, int count, sqlite3_value **values)
{
    (void)count;
    const cal_store *store = sqlite3_user_data(context);
    const char *digest = (const char *)sqlite3_value_text(values[0]);
    if (!digest || !cal_is_digest(digest))
        return;
    CAL_AUTO char *path = cal_format("%s/files/%s", store->folder, digest);
    struct stat info;
    cal_digest found;
    if (stat(path, &info) == 0 && (info.st_size == sqlite3_value_int64(values[1]) ||
                                   (cal_digest_file(path, &found, &(cal_error){0}) == CAL_OK &&
                                    cal_equal(found.hex, digest))))
        sqlite3_result_int64(context, info.st_size);
}

/* Moves the old database's log into it, which SQLite does on closing however damaged the rest is.
 */
static cal_status settle_old_database(cal_store *store, cal_error *err)
{
    cal_status status = cal_database_open(store, CAL_DATABASE_NAME, SQLITE_OPEN_READWRITE, err);
    if (status != CAL_OK && !cal_equal(err->code, "damaged_database"))
        return status;
    if (status == CAL_OK && store->version == 0)
        return cal_fail(err, CAL_CONFLICT, "not_a_data_folder",
                        "%s/" CAL_DATABASE_NAME " is empty; put a backup's in its place first",
                        store->folder);
    sqlite3_db_config(store->database, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 0, NULL);
    cal_database_close(store);
    store->failure.status = CAL_OK;
    if (faccessat(store->folder_fd, CAL_DATABASE_NAME "-wal", F_OK, 0) == 0)
        return cal_fail(err, CAL_IO, "io_error",
                        "cannot move %s/" CAL_DATABASE_NAME "-wal into its database; see that the "
                        "disk has room and that no other program has the database open",
                        store->folder);
    return CAL_OK;
}

static cal_status fill_new_database(cal_store *store, json_t *verdict, cal_error *err)
{
    CAL_AUTO char *path = cal_format("%s/" CAL_DATABASE_NAME, store->folder);
    CAL_SCOPED(cal_mapping) old = {0};
    CAL_TRY(cal_mapping_open(path, &old, err));
    static const char *const leftovers[] = {NEW_NAME, NEW_NAME "-wal", NEW_NAME "-shm"};
    CAL_EACH (name, leftovers, CAL_COUNT(leftovers))
        unlinkat(store->folder_fd, *name, 0);
    CAL_TRY(cal_database_open(store, NEW_NAME, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE, err));
    CAL_TRY(cal_database_migrate(store, err));
    /* Only the main file gets the database's name, so there must be no log. */
    cal_database_script(store, "PRAGMA journal_mode = DELETE");
    sqlite3_create_function(store->database, "stored_bytes", 2, SQLITE_UTF8, store,
                            sql_stored_bytes, NULL, NULL);
    cal_store_begin(store, CAL_DURABLE);
    cal_database_script(store, "PRAGMA defer_foreign_keys = ON");
    cal_salvage(store, &old);
    CAL_EACH (statements, rebuilding, CAL_COUNT(rebuilding))
        cal_database_script(store, *statements);
    json_object_set(verdict, "records", cal_sql_row(store, "SELECT count(*) FROM records", ""));
    json_object_set(verdict, "lost", cal_sql(store, list_lost, ""));
    json_object_set(verdict, "rebuilt", cal_sql(store, "SELECT json_quote(id) FROM rebuilt", ""));
    json_object_set(verdict, "unclaimed", cal_files_unowned(store));
    CAL_TRY(cal_store_end(store, CAL_OK, err));
    cal_database_close(store);
    return CAL_OK;
}

static cal_status move(const cal_store *store, const char *from, const char *to, cal_error *err)
{
    if (renameat(store->folder_fd, from, store->folder_fd, to) != 0)
        return cal_fail_errno(err, "cannot move %s/%s to %s", store->folder, from, to);
    return CAL_OK;
}

/* files/ is the model, because the old database may be a copy that root put there. */
static cal_status give_to_service(const cal_store *store, const char *name, cal_error *err)
{
    CAL_AUTO char *files = cal_format("%s/files", store->folder);
    CAL_AUTO char *path = cal_format("%s/%s", store->folder, name);
    return cal_give_to_owner_of(files, path, err);
}

static cal_status set_aside(const cal_store *store, const json_t *digests, cal_error *err)
{
    if (mkdirat(store->folder_fd, "unclaimed", S_IRWXU) != 0 && errno != EEXIST)
        return cal_fail_errno(err, "cannot create %s/unclaimed", store->folder);
    CAL_TRY(give_to_service(store, "unclaimed", err));
    CAL_TRY(give_to_service(store, NEW_NAME, err));
    for (size_t i = 0; i < json_array_size(digests); i++) {
        const char *digest = json_string_value(json_array_get(digests, i));
        CAL_AUTO char *from = cal_format("files/%s", digest);
        CAL_AUTO char *to = cal_format("unclaimed/%s", digest);
        CAL_TRY(move(store, from, to, err));
    }
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    CAL_AUTO char *old =
        cal_format("unclaimed/calibd-%jd.%09ld.db", (intmax_t)now.tv_sec, now.tv_nsec);
    CAL_TRY(move(store, CAL_DATABASE_NAME, old, err));
    return move(store, NEW_NAME, CAL_DATABASE_NAME, err);
}

cal_status cal_store_recover(const char *folder, json_t **out, cal_error *err)
{
    CAL_OWNED(cal_store) store = NULL;
    CAL_TRY(cal_store_create(folder, &store, err));
    CAL_TRY(cal_store_find_contents(store, err));
    CAL_TRY(cal_store_lock(store, err));
    /* The reserve has room for a new database, and the daemon takes it back when it starts. */
    cal_store_set_reserve(store, false);
    cal_kept_files_trim(store->folder, 0);
    json_auto_t *verdict = json_object();
    CAL_TRY(settle_old_database(store, err));
    CAL_TRY(fill_new_database(store, verdict, err));
    const json_t *unclaimed = json_object_get(verdict, "unclaimed");
    CAL_TRY(set_aside(store, unclaimed, err));
    json_object_set_new(verdict, "unclaimed", json_integer((json_int_t)json_array_size(unclaimed)));
    CAL_TRY(cal_sync_folder(store->folder, fsync, err));
    *out = CAL_TAKE(verdict);
    return CAL_OK;
}
