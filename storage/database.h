/* Private to storage: the store's fields, and SQL in and JSON out. */
#pragma once

#include "engine/base/map.h"
#include "storage/store.h"

#include <sqlite3.h>

#define CAL_DATABASE_NAME "calibd.db"

enum { CAL_PAGE_BYTES = 4096 /* SQLite's default */, CAL_BUSY_TIMEOUT_MS = 5000 };

/* Databases have checksums and count their commits from this version on. */
enum { CAL_FIRST_CHECKED_VERSION = 2 };
#define CAL_SCHEMA_CHECKSUM                                                                        \
    "(SELECT checksum(group_concat(sql)) FROM (SELECT sql FROM sqlite_schema ORDER BY name))"

struct cal_store {
    char *folder;
    int folder_fd; /* locked by the daemon that serves it */
    int files_fd;  /* locked, shared, by a backup or check; exclusively while files are deleted */
    int stamp_fd;  /* open once the database has been accepted */
    sqlite3 *database;
    int version;
    cal_map statements; /* by their SQL, which is always a literal */
    cal_durability durability;

    cal_error failure; /* the transaction's first */
    json_t *owned;
    int64_t changes_at_begin;
    bool files_unsynced; /* the transaction gave files/ a new entry */
    /* A commit failed. It may yet reappear in a recovery, so the files that it names must stay
     * until another commit has overwritten it. */
    bool in_doubt;
    int64_t pages;          /* of the database, at its last commit */
    int64_t reserved_bytes; /* -1 while the reserve is given up */

    json_t *suspects; /* the set of digests that may have lost their last owner */
    json_t *borrowed; /* {digest: the number of tasks reading it} */
    json_t *replaced; /* descriptors of large files whose names have gone to new copies */
    json_t *found;    /* {path: {owner, role}} of the files that the transaction looked up */
    json_t *verdicts; /* {digest: [state, time, sound]} of the files verified last, oldest first */
};

/* A store on an existing folder, with no database open yet. */
cal_status cal_store_create(const char *folder, cal_store **out, cal_error *err);

/* Opens files/, and fails unless there is also a database that has bytes. */
cal_status cal_store_find_contents(cal_store *store, cal_error *err);

/* Keeps any other daemon off the folder until the store is freed. */
cal_status cal_store_lock(const cal_store *store, cal_error *err);

/* Opens a database in the folder, refusing a newer or foreign one. Until cal_database_migrate(),
 * reading and closing it leave it and its log as they are.
 *
 * A folder that cannot be written to can still be opened with SQLITE_OPEN_READONLY.
 *
 * Its SQL has two more functions: checksum(TEXT), and verified(TEXT, CHECKSUM), which gives the
 * text or fails. */
cal_status cal_database_open(cal_store *store, const char *name, int flags, cal_error *err);
void cal_database_close(cal_store *store);

/* Readies the database for writing, and applies each new migration in a transaction of its own. */
cal_status cal_database_migrate(cal_store *store, cal_error *err);
extern const int cal_schema_version;

/* Reads all of the database, and gives a sentence for each sign that its bytes have changed. */
json_t *cal_database_damage(cal_store *store);
cal_status cal_database_fail_damaged(const cal_store *store, const char *sign, cal_error *err);

/* Runs statements that have no parameters and no rows. */
void cal_database_script(cal_store *store, const char *sql);

/* Runs one statement. `types` has a letter for each parameter: s for a string, i for an int64_t and
 * j for JSON; NULL pointers bind as NULL. Each row must be one column of JSON, and the result is
 * the array of them. */
json_t *cal_sql(cal_store *store, const char *sql, const char *types, ...);

/* For a statement that cal_sql() cannot run. The store owns it; NULL is a failure, to be noted. */
sqlite3_stmt *cal_database_prepare(cal_store *store, const char *sql);
void cal_database_note_failure(cal_store *store); /* SQLite's last, unless there is one already */

/* The first row, or NULL. */
#define cal_sql_row(...) json_array_get(cal_sql(__VA_ARGS__), 0)

/* The `role` of a row of `files`, less the number of an appended file. */
#define CAL_SERIES_ROLE "substr(role, 1, instr(role || '+', '+') - 1)"

bool cal_is_digest(const char *name);

/* If this process is root's, gives a file to the owner of `model`, so that a service that runs as
 * that user can still open it. */
cal_status cal_give_to_owner_of(const char *model, const char *path, cal_error *err);

/* Makes a folder's entries durable with fsync(), or all of its file system with syncfs(). */
cal_status cal_sync_folder(const char *path, int (*how)(int fd), cal_error *err);
