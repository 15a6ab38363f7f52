/* One run of `calibd quantize`: its models, what each is calibrated on, and their jobs. */
#pragma once

#include "server/cli/data_upload.h"

typedef struct {
    const char *name; /* in its folder; NULL when it is the only one that the run writes */
    cal_remote_model remote;
    json_t *fit;    /* the body of its partial_fit, or NULL without data */
    json_t *recipe; /* the run's, with ids in the place of paths */
    json_t *calibration;
    bool is_fed; /* its data has been seen to, or is being */
} cal_run_model;

typedef struct {
    cal_connection connection;
    cal_model_source source;
    json_t *recipe, *fit;
    cal_data_files data;
    cal_data_files replay_data, budget_data; /* where the recipe has paths for its data sets */
    cal_run_model *models;
    size_t count;
    json_t *reports;   /* {name of a result: its report}, or NULL if none is wanted */
    bool keeps_report; /* a job failed, and its report says why */
} cal_quantization;

void cal_quantization_clear(cal_quantization *run);

/* Finds the files of DATA and of the recipe's data sets, and so records them as inputs. */
cal_status cal_quantization_find_data(cal_quantization *run, char *const *paths, size_t count,
                                      cal_error *err);

/* Opens the connection, and uploads the models and the data that each is to be calibrated on. */
cal_status cal_quantization_upload(cal_quantization *run, cal_error *err);

/* Calibrates a model unless that is done, and quantizes it. `fields`, which may be NULL, are added
 * to the recipe. The caller owns *job, after a failure too. */
cal_status cal_quantization_run(cal_quantization *run, cal_run_model *model, json_t *fields,
                                const char *result_name, json_t **job, cal_error *err);

/* Puts the model's name before the detail of a failure, and returns the status. */
cal_status cal_run_model_blame(const cal_run_model *model, cal_status status, cal_error *err);

/* The daemon's reason not to quantize the model, or NULL. */
const json_t *cal_run_model_refusal(const cal_run_model *model);

/* Whether the name of one of its "inputs" or "outputs" is, or fits, the shell pattern. */
bool cal_run_model_has_port(const cal_run_model *model, const char *list, const char *pattern);
