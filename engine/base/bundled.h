/* Files that are installed with the program, and opened only by the jobs that need them. */
#pragma once

typedef enum {
    CAL_BUNDLED_DUCKDB, /* the library that reads Parquet */
    CAL_BUNDLED_MAGIC,  /* libmagic's table of formats, where the system's cannot be relied on */
    CAL_BUNDLED_COUNT,
} cal_bundled;

/* Its path in the first folder of the program's library path that has it, or NULL. Thread-safe. */
const char *cal_bundled_path(cal_bundled file);
