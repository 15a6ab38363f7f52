/* The log: one JSON object a line, on standard error. Any thread may write to it. */
#pragma once

#include "engine/base/error.h"

typedef enum { CAL_DEBUG, CAL_INFO, CAL_WARNING, CAL_ERROR } cal_log_level;

/* Call it before any thread starts. */
cal_status cal_log_set_level(const char *name, cal_error *err);

/* `format` and the rest are those of json_pack() for an object of further fields. Pass text from
 * outside through cal_json_text(). */
void cal_log(cal_log_level level, const char *event, const char *format, ...);
