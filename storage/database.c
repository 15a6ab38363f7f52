#include "storage/database.h"

#include "engine/base/json.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

enum { LEAST_LOG_BYTES = 1 << 16 };

cal_status cal_database_fail_damaged(const cal_store *store, const char *sign, cal_error *err)
{
    return cal_fail(err, CAL_IO, "damaged_database",
                    "%s/" CAL_DATABASE_NAME " is damaged (%.300s). Put a sound copy in its place, "
                    "or run `calibd recover %s` to keep what can still be read",
                    store->folder, sign, store->folder);
}

void cal_database_note_failure(cal_store *store)
{
    int cause = errno; /* SQLite keeps it for some failures only */
    cal_error *err = &store->failure;
    if (err->status != CAL_OK)
        return;
    int code = sqlite3_errcode(store->database);
    bool no_space = code == SQLITE_FULL || ((code == SQLITE_IOERR || code == SQLITE_CANTOPEN) &&
                                            (cause == ENOSPC || cause == EDQUOT));
    if (no_space)
        cal_error_set(err, CAL_NO_SPACE, "disk_full",
                      "the data folder's disk is full; make room, or delete resources, and try "
                      "again");
    else if (code == SQLITE_CORRUPT || code == SQLITE_NOTADB)
        cal_database_fail_damaged(store, sqlite3_errmsg(store->database), err);
    else
        cal_error_set(err, CAL_IO, "database_error", "%s/" CAL_DATABASE_NAME ": %s", store->folder,
                      sqlite3_errmsg(store->database));
}

void cal_database_script(cal_store *store, const char *sql)
{
    errno = 0;
    if (store->failure.status == CAL_OK &&
        sqlite3_exec(store->database, sql, NULL, NULL, NULL) != SQLITE_OK)
        cal_database_note_failure(store);
}

sqlite3_stmt *cal_database_prepare(cal_store *store, const char *sql)
{
    sqlite3_stmt *statement = cal_map_get(&store->statements, sql);
    if (!statement && sqlite3_prepare_v3(store->database, sql, -1, SQLITE_PREPARE_PERSISTENT,
                                         &statement, NULL) == SQLITE_OK)
        cal_map_put(&store->statements, sql, statement);
    return statement;
}

static int bind_json(sqlite3_stmt *statement, int index, const json_t *value)
{
    char *text = value ? json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY) : NULL;
    return value && !text ? SQLITE_NOMEM : sqlite3_bind_text(statement, index, text, -1, free);
}

static int bind_all(sqlite3_stmt *statement, const char *types, va_list *arguments)
{
    int code = SQLITE_OK;
    for (int i = 0; types[i] && code == SQLITE_OK; i++) {
        if (types[i] == 'i')
            code = sqlite3_bind_int64(statement, i + 1, va_arg(*arguments, int64_t));
        else if (types[i] == 'j')
            code = bind_json(statement, i + 1, va_arg(*arguments, const json_t *));
        else
            code = sqlite3_bind_text(statement, i + 1, va_arg(*arguments, const char *), -1, NULL);
    }
    return code;
}

static void read_rows(cal_store *store, sqlite3_stmt *statement, json_t *rows)
{
    int code;
    while ((code = sqlite3_step(statement)) == SQLITE_ROW) {
        const char *text = (const char *)sqlite3_column_text(statement, 0);
        if (json_array_append_new(rows, json_loads(text, JSON_DECODE_ANY, NULL)) != 0) {
            cal_database_fail_damaged(store, "a row is unreadable", &store->failure);
            return;
        }
    }
    if (code != SQLITE_DONE)
        cal_database_note_failure(store);
}

json_t *cal_sql(cal_store *store, const char *sql, const char *types, ...)
{
    json_t *rows = cal_store_own(store, json_array());
    if (store->failure.status != CAL_OK)
        return rows;
    errno = 0;
    sqlite3_stmt *statement = cal_database_prepare(store, sql);
    if (!statement) {
        cal_database_note_failure(store);
        return rows;
    }
    va_list arguments;
    va_start(arguments, types);
    int code = bind_all(statement, types, &arguments);
    va_end(arguments);
    if (code == SQLITE_OK)
        read_rows(store, statement, rows);
    else
        cal_database_note_failure(store);
    sqlite3_reset(statement);
    sqlite3_clear_bindings(statement);
    if (store->failure.status != CAL_OK)
        json_array_clear(rows);
    return rows;
}

static int64_t checksum_of(sqlite3_value *text)
{
    const unsigned char *bytes = sqlite3_value_text(text);
    return (int64_t)XXH3_64bits(bytes ? bytes : (const unsigned char *)"",
                                (size_t)sqlite3_value_bytes(text));
}

static void sql_checksum(sqlite3_context *context, int count, sqlite3_value **values)
{
    (void)count;
    sqlite3_result_int64(context, checksum_of(values[0]));
}

static void sql_verified(sqlite3_context *context, int count, sqlite3_value **values)
{
    (void)count;
    if (sqlite3_value_type(values[1]) == SQLITE_NULL ||
        sqlite3_value_int64(values[1]) == checksum_of(values[0]))
        sqlite3_result_value(context, values[0]);
    else
        sqlite3_result_error_code(context, SQLITE_CORRUPT);
}

static char *uri_of(const char *path, const char *query)
{
    CAL_AUTO char *escaped = cal_alloc(3 * strlen(path) + 1, 1);
    for (char *end = escaped; *path; path++)
        end += sprintf(end, strchr("%?#", *path) ? "%%%02X" : "%c", *path);
    return cal_format("file:%s?%s", escaped, query);
}

cal_status cal_database_open(cal_store *store, const char *name, int flags, cal_error *err)
{
    CAL_AUTO char *path = cal_format("%s/%s", store->folder, name);
    CAL_AUTO char *log = cal_format("%s-wal", path);
    bool has_log = access(log, F_OK) == 0;
    CAL_AUTO char *index = cal_format("%s-shm", path);
    /* Even a reader of a database with a log makes the log and its index if they are missing. Where
     * it cannot, no daemon can be writing either, and so it may do without locks. */
    bool is_frozen =
        flags & SQLITE_OPEN_READONLY && (!has_log || access(index, F_OK) != 0) &&
        (access(store->folder, W_OK) != 0 || cal_disk_free_bytes(store->folder) < LEAST_LOG_BYTES);
    CAL_AUTO char *uri = uri_of(path, !is_frozen ? "" : has_log ? "vfs=unix-none" : "immutable=1");
    if (sqlite3_open_v2(uri, &store->database, flags | SQLITE_OPEN_NOMUTEX | SQLITE_OPEN_URI,
                        NULL) != SQLITE_OK)
        cal_database_note_failure(store);
    if (is_frozen)
        cal_database_script(store,
                            "PRAGMA locking_mode = EXCLUSIVE"); /* the index stays in memory */
    sqlite3 *database = store->database;
    sqlite3_db_config(database, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, (int)has_log, NULL);
    sqlite3_busy_timeout(database, CAL_BUSY_TIMEOUT_MS);
    sqlite3_create_function(database, "checksum", 1, SQLITE_UTF8, NULL, sql_checksum, NULL, NULL);
    sqlite3_create_function(database, "verified", 2, SQLITE_UTF8, NULL, sql_verified, NULL, NULL);
    store->version = (int)json_integer_value(cal_sql_row(store, "PRAGMA user_version", ""));
    if (store->version > cal_schema_version || store->version < 0)
        return cal_fail(err, CAL_CONFLICT, "newer_format",
                        "%s has format version %d, from a newer calibd; this one reads up to "
                        "version %d. Upgrade calibd or use another --data-dir",
                        path, store->version, cal_schema_version);
    *err = store->failure;
    return err->status;
}

void cal_database_close(cal_store *store)
{
    sqlite3_stmt *statement;
    while (store->database && (statement = sqlite3_next_stmt(store->database, NULL)))
        sqlite3_finalize(statement);
    sqlite3_close(store->database);
    store->database = NULL;
    cal_map_clear(&store->statements);
}
