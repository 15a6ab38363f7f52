/* Whole files, read by mapping and written with checked errors. Nothing here syncs. */
#pragma once

#include "engine/base/error.h"

#include <stddef.h>
#include <stdint.h>

typedef struct {
    const uint8_t *bytes;
    size_t size_bytes;
} cal_mapping;

cal_status cal_mapping_open(const char *path, cal_mapping *out, cal_error *err);
void cal_mapping_clear(cal_mapping *mapping);

/* `path` only names the descriptor in the error. */
cal_status cal_write_all(int fd, const void *bytes, size_t size_bytes, const char *path,
                         cal_error *err);
cal_status cal_file_write(const char *path, const void *bytes, size_t size_bytes, cal_error *err);

/* Removes a file or a folder with all it holds, without following links. Best effort. */
void cal_remove_tree(const char *path);
