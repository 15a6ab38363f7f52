#include "engine/data/formats/duckdb.h"

#include "engine/base/bundled.h"

#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

/* duckdb_result, whose fields are for the library alone. */
typedef struct {
    uint64_t counts[3];
    void *pointers[3];
} result;

/* duckdb_string_t, which holds up to 12 bytes itself. */
typedef union {
    struct {
        uint32_t size_bytes;
        char bytes[12];
    } near;
    struct {
        uint32_t size_bytes;
        char start[4];
        const char *bytes;
    } far;
} string;

/* Each has its name after "duckdb_". Those that return int give 0 for success. */
#define FUNCTIONS(ROW)                                                                             \
    ROW(int, create_config, void **config)                                                         \
    ROW(int, set_config, void *config, const char *name, const char *value)                        \
    ROW(void, destroy_config, void **config)                                                       \
    ROW(int, open_ext, const char *path, void **database, void *config, char **problem)            \
    ROW(void, close, void **database)                                                              \
    ROW(int, connect, void *database, void **connection)                                           \
    ROW(void, disconnect, void **connection)                                                       \
    ROW(int, prepare, void *connection, const char *sql, void **statement)                         \
    ROW(const char *, prepare_error, void *statement)                                              \
    ROW(void, destroy_prepare, void **statement)                                                   \
    ROW(int, execute_prepared_streaming, void *statement, result *out)                             \
    ROW(const char *, result_error, result *rows)                                                  \
    ROW(void, destroy_result, result *rows)                                                        \
    ROW(void *, fetch_chunk, result rows)                                                          \
    ROW(void, destroy_data_chunk, void **chunk)                                                    \
    ROW(uint64_t, data_chunk_get_size, void *chunk)                                                \
    ROW(uint64_t, data_chunk_get_column_count, void *chunk)                                        \
    ROW(void *, data_chunk_get_vector, void *chunk, uint64_t column)                               \
    ROW(void *, vector_get_data, void *vector)                                                     \
    ROW(uint64_t *, vector_get_validity, void *vector)                                             \
    ROW(void *, list_vector_get_child, void *vector)

/* Set once, and kept until the process ends. */
static struct {
#define DECLARE(type, name, ...) type (*name)(__VA_ARGS__);
    FUNCTIONS(DECLARE)
    char *failure;
} duckdb;

struct cal_duckdb {
    const char *label;
    void *database, *connection;
};

static void *find(void *library, const char *name)
{
    void *function = library ? dlsym(library, name) : NULL;
    if (!function && !duckdb.failure)
        duckdb.failure = cal_format("%s", dlerror());
    return function;
}

static void load(void)
{
    const char *path = cal_bundled_path(CAL_BUNDLED_DUCKDB);
    void *library = dlopen(path ? path : "libduckdb.so", RTLD_LAZY | RTLD_LOCAL);
#define FIND(type, name, ...) duckdb.name = find(library, "duckdb_" #name);
    FUNCTIONS(FIND)
}

static bool start(cal_duckdb *db)
{
    static const char *const settings[][2] = {{"threads", "1"},
                                              {"temp_directory", ""},
                                              {"autoinstall_known_extensions", "false"},
                                              {"autoload_known_extensions", "false"}};
    void *config = NULL;
    bool failed = duckdb.create_config(&config);
    CAL_EACH (setting, settings, CAL_COUNT(settings))
        failed = failed || duckdb.set_config(config, (*setting)[0], (*setting)[1]);
    failed = failed || duckdb.open_ext(NULL, &db->database, config, NULL) ||
             duckdb.connect(db->database, &db->connection);
    duckdb.destroy_config(&config);
    return !failed;
}

cal_status cal_duckdb_open(const char *label, cal_duckdb **out, cal_error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    if (duckdb.failure)
        return cal_fail(err, CAL_INVALID, "unsupported_format",
                        "%s is Parquet, and the library that reads it cannot be loaded (%s); run "
                        "`make deps` where calibd was built, or install DuckDB's libduckdb.so",
                        label, duckdb.failure);
    CAL_OWNED(cal_duckdb) db = cal_alloc(1, sizeof *db);
    db->label = label;
    if (!start(db))
        return cal_fail(err, CAL_INTERNAL, "internal_error", "cannot start DuckDB to read %s",
                        label);
    *out = CAL_TAKE(db);
    return CAL_OK;
}

void cal_duckdb_free(cal_duckdb *db)
{
    if (!db)
        return;
    duckdb.disconnect(&db->connection);
    duckdb.close(&db->database);
    free(db);
}

static cal_status damaged(const cal_duckdb *db, const char *reason, cal_error *err)
{
    reason = reason ? reason : "";
    return cal_fail(err, CAL_INVALID, "invalid_dataset",
                    "%s is a damaged or unsupported Parquet file (%.*s); write it again", db->label,
                    (int)CAL_MIN(strcspn(reason, "\n"), 300), reason);
}

static cal_duckdb_column column_of(void *vector)
{
    return (cal_duckdb_column){vector, duckdb.vector_get_data(vector),
                               duckdb.vector_get_validity(vector)};
}

static cal_status visit_chunks(const cal_duckdb *db, result *rows, cal_duckdb_visit each,
                               void *user, cal_error *err)
{
    for (void *chunk; (chunk = duckdb.fetch_chunk(*rows));) {
        size_t count = duckdb.data_chunk_get_column_count(chunk);
        CAL_AUTO cal_duckdb_column *columns = cal_alloc(count, sizeof *columns);
        for (size_t i = 0; i < count; i++)
            columns[i] = column_of(duckdb.data_chunk_get_vector(chunk, i));
        cal_status status = each(user, columns, duckdb.data_chunk_get_size(chunk), err);
        duckdb.destroy_data_chunk(&chunk);
        CAL_TRY(status);
    }
    const char *reason = duckdb.result_error(rows);
    return reason ? damaged(db, reason, err) : CAL_OK;
}

cal_status cal_duckdb_query(cal_duckdb *db, const char *sql, cal_duckdb_visit each, void *user,
                            cal_error *err)
{
    void *statement = NULL;
    result rows = {0};
    cal_status status = CAL_OK;
    if (duckdb.prepare(db->connection, sql, &statement))
        status = damaged(db, duckdb.prepare_error(statement), err);
    else if (duckdb.execute_prepared_streaming(statement, &rows))
        status = damaged(db, duckdb.result_error(&rows), err);
    else
        status = visit_chunks(db, &rows, each, user, err);
    duckdb.destroy_result(&rows);
    duckdb.destroy_prepare(&statement);
    return status;
}

bool cal_duckdb_is_null(const cal_duckdb_column *column, size_t row)
{
    return column->valid && !(column->valid[row / 64] >> row % 64 & 1);
}

cal_duckdb_column cal_duckdb_items(const cal_duckdb_column *lists)
{
    return column_of(duckdb.list_vector_get_child(lists->vector));
}

const char *cal_duckdb_bytes(const cal_duckdb_column *column, size_t row, size_t *size_bytes)
{
    const string *value = (const string *)column->values + row;
    *size_bytes = cal_duckdb_is_null(column, row) ? 0 : value->near.size_bytes;
    return *size_bytes <= sizeof value->near.bytes ? value->near.bytes : value->far.bytes;
}
