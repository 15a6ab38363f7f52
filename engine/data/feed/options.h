/* Fit options, as far as they can be read without a model. */
#pragma once

#include "engine/data/formats/table.h"
#include "engine/data/image/preprocess.h"
#include "engine/data/sound/steps.h"

enum { CAL_MAX_TEXT_LENGTH = 1 << 20 };

typedef enum { CAL_UNIT_AUTO, CAL_UNIT_LINE, CAL_UNIT_FILE } cal_text_unit;

typedef struct {
    int64_t length; /* 0 when not given */
    cal_text_unit unit;
    bool given, has_pad, pad, has_join, join;
} cal_text_options;

typedef struct {
    int64_t batch_size, num_samples; /* 0 when not given */
    int64_t seed;
    bool feeds;
    bool has_preprocess, has_sound;
    cal_preprocess preprocess;
    cal_sound_steps sound;
    cal_text_options text;
    cal_csv_options csv;
    json_t *columns, *files;            /* borrowed lists of strings, or NULL */
    json_t *inputs, *constants, *carry; /* borrowed objects, or NULL */
} cal_fit_options;

cal_status cal_fit_options_parse(const json_t *json, cal_fit_options *out, cal_error *err);

/* A new object with only the options that say how any data set's samples become inputs. */
json_t *cal_fit_options_preparation(const json_t *json);
