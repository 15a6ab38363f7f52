#include "engine/base/fields.h"

#include "engine/base/memory.h"
#include "engine/base/text.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>

bool cal_field_fail(const cal_fields *fields, const char *key, const char *format, ...)
{
    if (fields->err->status != CAL_OK)
        return false;
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    cal_error_set(fields->err, CAL_INVALID, "invalid_field", "%s%s%s %s", fields->path,
                  *fields->path && *key ? "." : "", key, message);
    return false;
}

static bool refuse(const cal_fields *fields, const char *key, const json_t *value,
                   const char *expected)
{
    CAL_AUTO char *text = json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(12));
    return cal_field_fail(fields, key, "must be %s, not %.80s", expected, text ? text : "that");
}

static void refuse_unknown_key(const cal_fields *fields, const char *key, const char *const *known)
{
    const char *nearest = cal_nearest_name(key, known);
    CAL_AUTO char *all = cal_join_names(known);
    CAL_AUTO char *remedy = nearest ? cal_format("did you mean '%s'?", nearest)
                                    : cal_format("the fields are: %s", *all ? all : "none");
    cal_error_set(fields->err, CAL_INVALID, "unknown_field", "unknown field '%.100s'%s%s; %s", key,
                  *fields->path ? " in " : "", fields->path, remedy);
}

static cal_fields open_object(const json_t *object, const char *path, const char *const *known,
                              cal_error *err)
{
    cal_fields fields = {.err = err};
    snprintf(fields.path, sizeof fields.path, "%s", path);
    if (!object || err->status != CAL_OK)
        return fields;
    if (!json_is_object(object)) {
        refuse(&fields, *path ? "" : "the body", object, "an object");
        return fields;
    }
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)object, key, value) {
        if (known && !cal_is_one_of(key, known)) {
            refuse_unknown_key(&fields, key, known);
            return fields;
        }
    }
    fields.object = (json_t *)object;
    return fields;
}

cal_fields cal_fields_open(const json_t *object, const char *path, const char *const *known,
                           cal_error *err)
{
    *err = (cal_error){0};
    return open_object(json_is_null(object) ? NULL : object, path, known, err);
}

cal_fields cal_fields_enter(const cal_fields *parent, const char *key, const char *const *known)
{
    CAL_AUTO char *path = cal_format("%s%s%s", parent->path, *parent->path ? "." : "", key);
    return open_object(cal_field(parent, key), path, known, parent->err);
}

cal_fields cal_fields_enter_item(const cal_fields *parent, const char *key, size_t index,
                                 const char *const *known)
{
    CAL_AUTO char *path =
        cal_format("%s%s%s[%zu]", parent->path, *parent->path ? "." : "", key, index);
    return open_object(json_array_get(cal_field(parent, key), index), path, known, parent->err);
}

json_t *cal_field(const cal_fields *fields, const char *key)
{
    json_t *value = json_object_get(fields->object, key);
    return fields->err->status != CAL_OK || json_is_null(value) ? NULL : value;
}

bool cal_field_require(const cal_fields *fields, const char *key)
{
    return cal_field(fields, key) || cal_field_fail(fields, key, "is required");
}

bool cal_field_bool(const cal_fields *fields, const char *key, bool *out)
{
    const json_t *value = cal_field(fields, key);
    if (!value)
        return false;
    if (!json_is_boolean(value))
        return refuse(fields, key, value, "true or false");
    *out = json_is_true(value);
    return true;
}

bool cal_field_integer(const cal_fields *fields, const char *key, int64_t least, int64_t most,
                       int64_t *out)
{
    const json_t *value = cal_field(fields, key);
    if (!value)
        return false;
    /* Some writers spell every number as a real: 300.0 is 300. */
    double real = json_real_value(value);
    bool whole_real = json_is_real(value) && fabs(real) <= 0x1p53 && real == rint(real);
    int64_t number = whole_real ? (int64_t)real : json_integer_value(value);
    if (!(whole_real || json_is_integer(value)) || number < least || number > most) {
        CAL_AUTO char *expected =
            most == INT64_MAX
                ? cal_format("a whole number of at least %" PRId64, least)
                : cal_format("a whole number from %" PRId64 " to %" PRId64, least, most);
        return refuse(fields, key, value, expected);
    }
    *out = number;
    return true;
}

bool cal_field_number(const cal_fields *fields, const char *key, double least, double most,
                      double *out)
{
    const json_t *value = cal_field(fields, key);
    if (!value)
        return false;
    double number = json_number_value(value);
    if (!json_is_number(value) || number < least || number > most) {
        CAL_AUTO char *expected = most < 1e30 ? cal_format("a number from %g to %g", least, most)
                                  : least > -1e30 ? cal_format("a number of at least %g", least)
                                                  : cal_strdup("a number");
        return refuse(fields, key, value, expected);
    }
    *out = number;
    return true;
}

bool cal_field_string(const cal_fields *fields, const char *key, const char **out)
{
    const json_t *value = cal_field(fields, key);
    if (!value)
        return false;
    if (!json_is_string(value))
        return refuse(fields, key, value, "a string");
    *out = json_string_value(value);
    return true;
}

bool cal_field_choice(const cal_fields *fields, const char *key, const char *const *choices,
                      int *out)
{
    const json_t *value = cal_field(fields, key);
    if (!value)
        return false;
    const char *name = json_string_value(value);
    int index = cal_name_index(name, choices);
    if (index >= 0) {
        *out = index;
        return true;
    }
    CAL_AUTO char *all = cal_join_names(choices);
    const char *nearest = name ? cal_nearest_name(name, choices) : NULL;
    if (nearest)
        return cal_field_fail(fields, key, "cannot be '%.80s'; did you mean '%s'? It is one of %s",
                              name, nearest, all);
    CAL_AUTO char *expected = cal_format("one of %s", all);
    return refuse(fields, key, value, expected);
}

bool cal_field_array(const cal_fields *fields, const char *key, json_t **out)
{
    json_t *value = cal_field(fields, key);
    if (!value)
        return false;
    if (!json_is_array(value))
        return refuse(fields, key, value, "an array");
    *out = value;
    return true;
}

bool cal_field_strings(const cal_fields *fields, const char *key, json_t **out)
{
    json_t *array = NULL;
    if (!cal_field_array(fields, key, &array))
        return false;
    for (size_t i = 0; i < json_array_size(array); i++)
        if (!json_is_string(json_array_get(array, i)))
            return refuse(fields, key, array, "an array of strings");
    *out = array;
    return true;
}
