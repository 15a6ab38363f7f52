/* How one tensor is quantized. A setting may be left open, to be filled from a wider scope. */
#pragma once

#include "engine/base/fields.h"
#include "engine/ranges/methods.h"

typedef enum { CAL_OPEN, CAL_NO, CAL_YES } cal_choice;

typedef enum {
    CAL_PRECISION_OPEN,
    CAL_PRECISION_STATIC,  /* a stored scale, of `type` */
    CAL_PRECISION_FLOAT,   /* not quantized */
    CAL_PRECISION_DYNAMIC, /* uint8, with a scale found at run time */
} cal_precision;

/* Zero leaves everything open. */
typedef struct {
    cal_precision precision;
    const cal_qtype *type;
    bool float16; /* with CAL_PRECISION_FLOAT */
    cal_choice per_channel, reduce_range, symmetric, full_scale;
    int64_t group_size;
    cal_method method;
    double percentile, momentum, eps;
    bool has_momentum, has_eps;
} cal_settings;

/* The fields that cal_settings_read() knows. Ends with NULL. */
extern const char *const cal_settings_fields[];

/* Reads those of the fields that are there. */
cal_settings cal_settings_read(const cal_fields *fields);

/* Fills what `settings` leaves open. Returns the name of a setting on which the two disagree, in
 * which case `settings` wins, or NULL. */
const char *cal_settings_fill(cal_settings *settings, const cal_settings *wider);

bool cal_settings_are_open(const cal_settings *settings);

/* Whether they say anything of a stored scale that a weight does not share. */
bool cal_settings_shape_grid(const cal_settings *settings);

/* Adds to an object the settings that are not open. */
void cal_settings_write(const cal_settings *settings, json_t *object);

cal_choice cal_choice_of(bool value);
cal_choice cal_choice_or(cal_choice choice, bool fallback);

/* Reads true, false or "auto". */
cal_choice cal_choice_read(const cal_fields *fields, const char *key);
