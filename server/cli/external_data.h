/* The files beside a model that hold its weights. */
#pragma once

#include "server/cli/local_files.h"

/* Adds their names as the model gives them, less any that would leave its folder. */
cal_status cal_external_data_list(const char *model_path, cal_name_list *locations, cal_error *err);

/* Rewrites a model so that it looks for its data under other names, given as {old: new}. */
cal_status cal_external_data_rename(const char *model_path, const json_t *renames, cal_error *err);

typedef struct {
    const char *model_path, *data_path; /* where to write the two files */
    const char *location;               /* the name by which the model shall know its data */
} cal_unbundle_target;

/* Takes a model with external data out of a job's bundle. */
cal_status cal_unbundle(const char *bundle_path, const cal_unbundle_target *target, cal_error *err);
