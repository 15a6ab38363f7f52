#include "storage/database.h"

#include "engine/base/json.h"

#include <errno.h>
#include <stdarg.h>
#include <string.h>
#include <unistd.h>

static void record_failure(cal_store *store)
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
    else
        cal_error_set(err, CAL_IO, "database_error", "%s/" CAL_DATABASE_NAME ": %s", store->folder,
                      sqlite3_errmsg(store->database));
}

void cal_database_script(cal_store *store, const char *sql)
{
    errno = 0;
    if (store->failure.status == CAL_OK &&
        sqlite3_exec(store->database, sql, NULL, NULL, NULL) != SQLITE_OK)
        record_failure(store);
}

static sqlite3_stmt *prepare(cal_store *store, const char *sql)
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
            cal_error_set(&store->failure, CAL_IO, "database_error",
                          "the database holds an unreadable row; run `calibd check`");
            return;
        }
    }
    if (code != SQLITE_DONE)
        record_failure(store);
}

json_t *cal_sql(cal_store *store, const char *sql, const char *types, ...)
{
    json_t *rows = cal_store_own(store, json_array());
    if (store->failure.status != CAL_OK)
        return rows;
    errno = 0;
    sqlite3_stmt *statement = prepare(store, sql);
    if (!statement) {
        record_failure(store);
        return rows;
    }
    va_list arguments;
    va_start(arguments, types);
    int code = bind_all(statement, types, &arguments);
    va_end(arguments);
    if (code == SQLITE_OK)
        read_rows(store, statement, rows);
    else
        record_failure(store);
    sqlite3_reset(statement);
    sqlite3_clear_bindings(statement);
    if (store->failure.status != CAL_OK)
        json_array_clear(rows);
    return rows;
}

cal_status cal_database_open(cal_store *store, int flags, int *version, cal_error *err)
{
    CAL_AUTO char *path = cal_format("%s/" CAL_DATABASE_NAME, store->folder);
    bool has_log = faccessat(store->folder_fd, CAL_DATABASE_NAME "-wal", F_OK, 0) == 0;
    if (sqlite3_open_v2(path, &store->database, flags | SQLITE_OPEN_NOMUTEX, NULL) != SQLITE_OK)
        record_failure(store);
    sqlite3_busy_timeout(store->database, 5000);
    *version = (int)json_integer_value(cal_sql_row(store, "PRAGMA user_version", ""));
    if (*version > cal_schema_version) {
        sqlite3_db_config(store->database, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, (int)has_log, NULL);
        return cal_fail(err, CAL_CONFLICT, "newer_format",
                        "%s has format version %d, from a newer calibd; this one reads up to "
                        "version %d. Upgrade calibd or use another --data-dir",
                        path, *version, cal_schema_version);
    }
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
