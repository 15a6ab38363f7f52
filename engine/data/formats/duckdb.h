/* As much of DuckDB as reading a Parquet file takes. The library is large, so it is loaded only
 * when a file needs it. Its C interface has been stable since version 1.0. */
#pragma once

#include "engine/base/memory.h"

/* A database in memory that runs one query at a time, on the calling thread. */
typedef struct cal_duckdb cal_duckdb;

/* `label` names the file in errors, and is borrowed. */
cal_status cal_duckdb_open(const char *label, cal_duckdb **out, cal_error *err);
void cal_duckdb_free(cal_duckdb *db);
CAL_OWNED_TYPE(cal_duckdb)

/* A column of the rows at hand. */
typedef struct {
    void *vector;
    const void *values; /* of the column's type; see the two below for strings and lists */
    const uint64_t *valid;
} cal_duckdb_column;

typedef struct {
    uint64_t first, count; /* among its column's items */
} cal_duckdb_list;

/* Gives the result to `each` as it is read, some two thousand rows at a time. */
typedef cal_status (*cal_duckdb_visit)(void *user, const cal_duckdb_column *columns, size_t rows,
                                       cal_error *err);
cal_status cal_duckdb_query(cal_duckdb *db, const char *sql, cal_duckdb_visit each, void *user,
                            cal_error *err);

bool cal_duckdb_is_null(const cal_duckdb_column *column, size_t row);
cal_duckdb_column cal_duckdb_items(const cal_duckdb_column *lists);

/* Of text or a blob. Null is empty. No NUL follows. */
const char *cal_duckdb_bytes(const cal_duckdb_column *column, size_t row, size_t *size_bytes);
