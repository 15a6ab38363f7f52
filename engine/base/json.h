/* jansson, made safe for what models and users bring. */
#pragma once

#include "engine/base/error.h"

#include <stdbool.h>

/* A string with invalid UTF-8 replaced by U+FFFD; null for NULL. Never returns NULL. */
json_t *cal_json_text(const char *text);
json_t *cal_json_format(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* A number, or null when it is not finite. Never returns NULL. */
json_t *cal_json_number(double value);

/* A float32, exactly: it compares equal whether it is read as a float32 or as a double. */
#define cal_json_float(value) cal_json_number((float)(value))

/* The string at a key, or NULL. */
const char *cal_json_string_at(const json_t *object, const char *key);

/* Appends {code, detail} to an array of warnings. */
void cal_warn(json_t *warnings, const char *code, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Parses text that may start with a byte-order mark, refusing duplicate keys and nesting beyond
 * max_depth (json_too_deep). `what` names the text in the error. */
cal_status cal_json_parse(const char *text, size_t size_bytes, int max_depth, const char *what,
                          json_t **out, cal_error *err);

/* Compact text in which 0.9 is "0.9", where jansson alone gives 17 digits. The caller frees it.
 * NULL when there is no memory. */
char *cal_json_dump(const json_t *json);

cal_status cal_json_load(const char *path, json_t **out, cal_error *err);
cal_status cal_json_save(const json_t *json, const char *path, cal_error *err);
