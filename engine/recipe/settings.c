#include "engine/recipe/settings.h"

#include "engine/base/json.h"
#include "engine/base/text.h"

const char *const cal_settings_fields[] = {
    "dtype",      "per_channel", "reduce_range", "group_size",       "method", "symmetric",
    "percentile", "momentum",    "eps",          "scale_convention", NULL};

static const char *const conventions[] = {"narrow", "full", NULL};

cal_choice cal_choice_of(bool value)
{
    return value ? CAL_YES : CAL_NO;
}

cal_choice cal_choice_or(cal_choice choice, bool fallback)
{
    return choice == CAL_OPEN ? cal_choice_of(fallback) : choice;
}

cal_choice cal_choice_read(const cal_fields *fields, const char *key)
{
    bool value = false;
    if (cal_equal(json_string_value(cal_field(fields, key)), "auto") ||
        !cal_field_bool(fields, key, &value))
        return CAL_OPEN;
    return cal_choice_of(value);
}

static void read_dtype(const cal_fields *fields, cal_settings *settings)
{
    enum { AUTO, FLOAT, FLOAT16, DYNAMIC, FIRST_TYPE, ROOM = 32 };
    const char *names[ROOM] = {"auto", "float", "float16", "dynamic"};
    size_t count = FIRST_TYPE;
    for (const char *const *name = cal_qtype_names(); *name && count + 1 < ROOM; name++)
        names[count++] = *name;

    int index = AUTO;
    cal_field_choice(fields, "dtype", names, &index);
    if (index >= FIRST_TYPE)
        settings->type = cal_qtype_named(names[index]);
    settings->float16 = index == FLOAT16;
    settings->precision = index == AUTO      ? CAL_PRECISION_OPEN
                          : index <= FLOAT16 ? CAL_PRECISION_FLOAT
                          : index == DYNAMIC ? CAL_PRECISION_DYNAMIC
                                             : CAL_PRECISION_STATIC;
}

cal_settings cal_settings_read(const cal_fields *fields)
{
    cal_settings settings = {0};
    read_dtype(fields, &settings);
    settings.per_channel = cal_choice_read(fields, "per_channel");
    settings.reduce_range = cal_choice_read(fields, "reduce_range");
    settings.symmetric = cal_choice_read(fields, "symmetric");
    cal_field_integer(fields, "group_size", 2, 1 << 20, &settings.group_size);

    int index = 0;
    if (cal_field_choice(fields, "method", cal_method_names, &index))
        settings.method = (cal_method)index;
    if (cal_field_choice(fields, "scale_convention", conventions, &index))
        settings.full_scale = cal_choice_of(index);
    cal_field_number(fields, "percentile", 50, 100, &settings.percentile);
    settings.has_momentum = cal_field_number(fields, "momentum", 0, 1, &settings.momentum);
    settings.has_eps = cal_field_number(fields, "eps", 0, 1e6, &settings.eps);
    return settings;
}

const char *cal_settings_fill(cal_settings *settings, const cal_settings *wider)
{
    const char *conflict = NULL;
#define FILL(name, given, member)                                                                  \
    if (!settings->given)                                                                          \
        settings->member = wider->member, settings->given = wider->given;                          \
    else if (wider->given && settings->member != wider->member)                                    \
    conflict = (name)
    FILL("dtype", precision, type);
    FILL("per_channel", per_channel, per_channel);
    FILL("reduce_range", reduce_range, reduce_range);
    FILL("symmetric", symmetric, symmetric);
    FILL("scale_convention", full_scale, full_scale);
    FILL("group_size", group_size, group_size);
    FILL("method", method, method);
    FILL("percentile", percentile, percentile);
    FILL("momentum", has_momentum, momentum);
    FILL("eps", has_eps, eps);
#undef FILL
    return conflict;
}

bool cal_settings_shape_grid(const cal_settings *settings)
{
    return settings->type || settings->per_channel || settings->reduce_range ||
           settings->symmetric || settings->method || settings->percentile > 0 ||
           settings->has_momentum;
}

bool cal_settings_are_open(const cal_settings *settings)
{
    return !settings->precision && !cal_settings_shape_grid(settings) && !settings->full_scale &&
           !settings->group_size && !settings->has_eps;
}

static void write_choice(json_t *object, const char *key, cal_choice choice)
{
    if (choice != CAL_OPEN)
        json_object_set_new(object, key, json_boolean(choice == CAL_YES));
}

void cal_settings_write(const cal_settings *settings, json_t *object)
{
    if (settings->precision != CAL_PRECISION_OPEN)
        json_object_set_new(object, "dtype",
                            json_string(settings->type      ? settings->type->name
                                        : settings->float16 ? "float16"
                                        : settings->precision == CAL_PRECISION_FLOAT ? "float"
                                                                                     : "dynamic"));
    write_choice(object, "per_channel", settings->per_channel);
    write_choice(object, "reduce_range", settings->reduce_range);
    write_choice(object, "symmetric", settings->symmetric);
    if (settings->group_size)
        json_object_set_new(object, "group_size", json_integer(settings->group_size));
    if (settings->method != CAL_METHOD_AUTO)
        json_object_set_new(object, "method", json_string(cal_method_names[settings->method]));
    if (settings->full_scale != CAL_OPEN)
        json_object_set_new(object, "scale_convention",
                            json_string(conventions[settings->full_scale == CAL_YES]));
    if (settings->percentile > 0)
        json_object_set_new(object, "percentile", json_real(settings->percentile));
    if (settings->has_momentum)
        json_object_set_new(object, "momentum", json_real(settings->momentum));
    if (settings->has_eps)
        json_object_set_new(object, "eps", json_real(settings->eps));
}
