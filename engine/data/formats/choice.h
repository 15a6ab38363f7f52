/* Which files of a data set are its samples. It is read in one way, or refused.
 *
 * 1. The model says what it takes. Files of any other kind are never samples.
 * 2. Files that are named like labels are passed over (labels.h).
 * 3. A file of the samples' kind that cannot be read, or does not fit the model, is an error.
 * 4. So are groups of files that do not look alike (looks.h).
 *
 * Each refusal prints the fit option `files` that settles it. */
#pragma once

#include "engine/data/formats/dataset.h"

typedef enum {
    CAL_TAKES_NEVER,
    CAL_TAKES_IF_ALONE, /* its shape allows them, but arrays or a table would be likelier */
    CAL_TAKES_SURELY,
} cal_taking;

typedef struct {
    cal_taking images, sound;
    bool text;
    /* What the model would make of a table. */
    cal_file_use (*use_of)(const void *user, const cal_table *table);
    const void *user;
    const char *inputs; /* for messages: "input 'x' takes float32 [?, 4]" */
    /* Skips rules 3 and 4, and takes the likeliest kind of several. For a reader without a model,
     * and for a data set that a fit has accepted. */
    bool lenient;
} cal_takes;

/* Leaves only the samples' tables in the data set, and notes what was passed over. If no table
 * suits the model, leaves those whose errors will best say why. */
cal_status cal_dataset_choose(cal_dataset *dataset, const cal_takes *takes, cal_error *err);
