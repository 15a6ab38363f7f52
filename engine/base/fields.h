/* Reads the fields of a user's JSON object, with errors that name the field and the remedy.
 *
 * The first error sticks: later calls do nothing, and the caller looks at err->status once. Each
 * reader returns whether the field was given and valid, and leaves *out alone otherwise. A null
 * counts as not given. */
#pragma once

#include "engine/base/error.h"

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    json_t *object;
    char path[256]; /* "recipe.weights", for messages */
    cal_error *err;
} cal_fields;

/* Clears *err, then refuses a non-object and any key outside `known`, suggesting the nearest.
 * A NULL object reads as {}. A NULL `known` allows any key. */
cal_fields cal_fields_open(const json_t *object, const char *path, const char *const *known,
                           cal_error *err);

/* The same for the object at `key`, sharing the parent's error. Its `object` is NULL if absent. */
cal_fields cal_fields_enter(const cal_fields *parent, const char *key, const char *const *known);

/* The same for an object that is an element of an array in `parent`. */
cal_fields cal_fields_enter_item(const cal_fields *parent, const char *key, size_t index,
                                 const char *const *known);

json_t *cal_field(const cal_fields *fields, const char *key); /* borrowed; NULL if absent */
bool cal_field_require(const cal_fields *fields, const char *key);
bool cal_field_bool(const cal_fields *fields, const char *key, bool *out);
bool cal_field_integer(const cal_fields *fields, const char *key, int64_t least, int64_t most,
                       int64_t *out);
bool cal_field_number(const cal_fields *fields, const char *key, double least, double most,
                      double *out);
bool cal_field_string(const cal_fields *fields, const char *key, const char **out);
bool cal_field_choice(const cal_fields *fields, const char *key, const char *const *choices,
                      int *out);
bool cal_field_array(const cal_fields *fields, const char *key, json_t **out);
bool cal_field_strings(const cal_fields *fields, const char *key, json_t **out);

/* Records "<path>.<key> <message>" as an invalid_field, unless there is an error already.
 * Returns false. */
bool cal_field_fail(const cal_fields *fields, const char *key, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
