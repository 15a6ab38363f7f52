/* What the command line reads in the configuration files of a model's folder. */
#pragma once

#include "engine/base/error.h"

/* Parses the file of that name in the folder. *out is NULL if there is none. */
cal_status cal_model_settings_read(const char *folder, const char *name, json_t **out,
                                   cal_error *err);

/* Sets a generation's `prompt` and `end_tokens` from the configuration nearest to the model called
 * `name`. */
cal_status cal_model_settings_prompt(const char *folder, const char *name, json_t *request,
                                     cal_error *err);

/* Fails for a folder with no ONNX file, giving the command that exports one if it holds a model.
 * `repository` is its name on the hub, or NULL. */
cal_status cal_fail_without_onnx(const char *folder, const char *repository, cal_error *err);
