/* Paths inside archives. */
#pragma once

#include <stdbool.h>

/* `path` as seen from the file `from` (or from the root, for NULL), without "." and "..". NULL if
 * it is absolute or leaves the root. The caller frees it. */
char *cal_path_resolve(const char *from, const char *path);

const char *cal_path_base(const char *path);
const char *cal_path_extension(const char *path); /* with its dot; else empty */
bool cal_path_has_extension(const char *path, const char *const *extensions); /* in any case */
bool cal_path_ends_with(const char *path, const char *end);                   /* in whole parts */
bool cal_paths_differ_only_in_digits(const char *a, const char *b);
bool cal_path_is_litter(const char *path);

/* The last run of letters in a file's name, before its extension: "depth" in 0001_depth2.png. Files
 * of one folder that have different roles mostly differ in it. It may be empty. */
typedef struct {
    const char *text;
    int length;
} cal_path_word;

cal_path_word cal_path_last_word(const char *path);

/* Like strcmp, but runs of digits compare as numbers. */
int cal_path_compare(const char *a, const char *b);
