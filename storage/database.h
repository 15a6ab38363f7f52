/* Private to storage: the store's fields, and SQL in and JSON out. */
#pragma once

#include "engine/base/map.h"
#include "storage/store.h"

#include <sqlite3.h>

#define CAL_DATABASE_NAME "calibd.db"

struct cal_store {
    char *folder;
    int folder_fd; /* locked by the daemon that serves it */
    int files_fd;  /* locked, shared, by a backup or check; exclusively while files are deleted */
    sqlite3 *database;
    cal_map statements; /* by their SQL, which is always a literal */
    cal_durability durability;

    cal_error failure; /* the transaction's first */
    json_t *owned;
    int64_t changes_at_begin;
    bool files_unsynced; /* the transaction gave files/ a new entry */
    /* A commit failed. It may yet reappear in a recovery, so the files that it names must stay
     * until another commit has overwritten it. */
    bool in_doubt;

    json_t *suspects; /* the set of digests that may have lost their last owner */
    json_t *borrowed; /* {digest: the number of tasks reading it} */
};

/* A store on an existing folder, with no database open yet. */
cal_status cal_store_create(const char *folder, cal_store **out, cal_error *err);

/* Opens the database, refusing a newer or foreign one without changing it. */
cal_status cal_database_open(cal_store *store, int flags, int *version, cal_error *err);
void cal_database_close(cal_store *store);

/* Applies each migration after `version` in a transaction of its own. */
cal_status cal_database_migrate(cal_store *store, int version, cal_error *err);
extern const int cal_schema_version;

/* Runs statements that have no parameters and no rows. */
void cal_database_script(cal_store *store, const char *sql);

/* Runs one statement. `types` has a letter for each parameter: s for a string, i for an int64_t and
 * j for JSON; NULL pointers bind as NULL. Each row must be one column of JSON, and the result is
 * the array of them. */
json_t *cal_sql(cal_store *store, const char *sql, const char *types, ...);

/* The first row, or NULL. */
#define cal_sql_row(...) json_array_get(cal_sql(__VA_ARGS__), 0)

/* Makes a folder's entries durable. */
cal_status cal_sync_folder(const char *path, cal_error *err);
