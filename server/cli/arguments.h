/* The command line that `quantize`, `evaluate` and `fit` share: some paths and some flags. */
#pragma once

#include "engine/base/error.h"

#include <stdbool.h>

typedef struct {
    const char *name;   /* without the dashes; "output" is also -o, and must be given */
    const char **value; /* NULL for a flag that takes none */
    bool *given;        /* for such a flag */
} cal_flag;

typedef struct {
    char *const *paths; /* they point into argv; there is at least one */
    size_t path_count;
    bool wants_help; /* if set, the rest may be missing */
} cal_arguments;

/* Mistakes have the code `usage`. */
cal_status cal_arguments_parse(int argc, char **argv, const cal_flag *flags, size_t flag_count,
                               cal_arguments *out, cal_error *err);

/* Reads a text file, or a pipe such as /dev/stdin, and records it as an input. The caller frees
 * *out, on failure too. */
cal_status cal_read_text(const char *path, char **out, cal_error *err);

/* Reads a flag's JSON or @FILE, or gives {} for NULL. The caller owns the object. */
cal_status cal_json_argument(const char *flag, const char *value, json_t **out, cal_error *err);
