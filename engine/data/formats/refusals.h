/* The errors of choice.h. Each ends in a fit option `files` that would work. */
#pragma once

#include "engine/data/formats/looks.h"

/* Says what the file is, or what is wrong with it. */
cal_status cal_refuse_unreadable(const cal_data_file *file, cal_error *err);

/* The same where other files are samples, with the option that leaves out all files like it. */
cal_status cal_refuse_unreadable_among(const cal_dataset *dataset, const cal_data_file *file,
                                       cal_error *err);

/* For a table that the model cannot take. `inputs` says what it does take. */
cal_status cal_refuse_misfit(const cal_dataset *dataset, const cal_data_file *file,
                             const char *inputs, cal_error *err);

cal_status cal_refuse_unlike(const cal_dataset *dataset, const cal_looks *looks, cal_error *err);
