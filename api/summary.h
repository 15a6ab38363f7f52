/* A result in a few lines for a person, as the command line and the Python client show it. Lists of
 * nodes stay in the report, and warnings are not part of it. The caller frees each text. */
#pragma once

#include <jansson.h>

/* `result` is a quantize job's or an evaluation's. Each line is indented, and ends in a newline. */
char *cal_summary_text(const json_t *result);

/* A quantize job's size and accuracy, as a row of a table. */
char *cal_summary_row(const json_t *result);
