/* The database's format. A released migration never changes: add another, and keep a data folder
 * of the new version under tests/e2e/formats. */
#include "storage/database.h"

static const char *const migrations[] = {
    /* A record's document is what the API shows of it. A fit's parent is its calibration. */
    "CREATE TABLE records ("
    "  sequence INTEGER PRIMARY KEY AUTOINCREMENT,"
    "  id TEXT NOT NULL UNIQUE,"
    "  type TEXT NOT NULL,"
    "  parent TEXT REFERENCES records (id) ON DELETE CASCADE,"
    "  document TEXT NOT NULL CHECK (json_valid(document))) STRICT;"
    "CREATE INDEX records_by_parent ON records (parent, type, sequence);"

    "CREATE TABLE files ("
    "  owner TEXT NOT NULL REFERENCES records (id) ON DELETE CASCADE,"
    "  role TEXT NOT NULL,"
    "  sha256 TEXT NOT NULL,"
    "  size_bytes INTEGER NOT NULL,"
    "  PRIMARY KEY (owner, role)) STRICT, WITHOUT ROWID;"
    "CREATE INDEX files_by_digest ON files (sha256);"

    /* `held` is no foreign key: a data set deleted by force is held again if it comes back. */
    "CREATE TABLE holds ("
    "  holder TEXT NOT NULL REFERENCES records (id) ON DELETE CASCADE,"
    "  held TEXT NOT NULL,"
    "  PRIMARY KEY (holder, held)) STRICT, WITHOUT ROWID;"
    "CREATE INDEX holds_by_held ON holds (held);"

    /* The jobs that have not ended. */
    "CREATE TABLE queue ("
    "  position INTEGER PRIMARY KEY AUTOINCREMENT,"
    "  job TEXT NOT NULL UNIQUE REFERENCES records (id) ON DELETE CASCADE,"
    "  calibration TEXT,"
    "  writes INTEGER NOT NULL,"
    "  plan TEXT NOT NULL) STRICT;"
    "CREATE INDEX queue_by_calibration ON queue (calibration, position);"
    "CREATE INDEX queue_writers ON queue (calibration, position) WHERE writes;"

    /* Answers kept for requests with an Idempotency-Key. */
    "CREATE TABLE replies ("
    "  key TEXT PRIMARY KEY,"
    "  created INTEGER NOT NULL,"
    "  reply TEXT NOT NULL) STRICT;",
};

const int cal_schema_version = CAL_COUNT(migrations);

cal_status cal_database_migrate(cal_store *store, int version, cal_error *err)
{
    for (; version < cal_schema_version; version++) {
        CAL_AUTO char *stamp = cal_format("PRAGMA user_version = %d", version + 1);
        cal_store_begin(store, CAL_DURABLE);
        cal_database_script(store, migrations[version]);
        cal_database_script(store, stamp);
        CAL_TRY(cal_store_end(store, CAL_OK, err));
    }
    return CAL_OK;
}
