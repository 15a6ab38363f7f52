/* The fit option `files`: which paths it chooses, and how to write one that chooses given paths.
 *
 * A pattern is the shell's, and matches a file or a folder at any depth, or after "/" only at the
 * top. After "!" it leaves out what it matches. */
#pragma once

#include "engine/base/error.h"

#include <stdbool.h>

/* Start with `list`, which may be NULL to match everything. */
typedef struct {
    const json_t *list;
    bool *used;
} cal_file_patterns;

/* Sets *insisted if a pattern matches the file itself, rather than a folder around it. The path
 * NULL, of a lone upload, is always chosen. */
bool cal_file_patterns_match(cal_file_patterns *patterns, const char *path, bool *insisted);

/* Fails if a pattern that chooses has matched nothing. */
cal_status cal_file_patterns_check(const cal_file_patterns *patterns, cal_error *err);
void cal_file_patterns_clear(cal_file_patterns *patterns);

typedef struct {
    const char **items;
    size_t count;
} cal_path_list;

void cal_path_list_clear(cal_path_list *list);

/* The option as JSON text, {"files": [...]}, that chooses `wanted` and none of `others`. If no few
 * patterns can, it chooses only some of `wanted`. The caller frees it. */
char *cal_files_option_choosing(const cal_path_list *wanted, const cal_path_list *others);

/* The option `given`, which may be NULL, with patterns added that leave out `unwanted`. */
char *cal_files_option_without(const json_t *given, const cal_path_list *unwanted,
                               const cal_path_list *others);
