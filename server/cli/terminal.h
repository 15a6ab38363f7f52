/* What the commands show a person. All but the summaries go to standard error. */
#pragma once

#include "engine/base/error.h"

#include <stdint.h>
#include <stdio.h>

/* Redraws the progress bar, if standard error is a terminal. A total of 0 draws the stage alone. */
void cal_show_progress(const char *stage, uint64_t done, uint64_t total);
void cal_hide_progress(void);

/* Prints a line with its control characters blanked: it may quote names from a model. */
void cal_print_line(FILE *stream, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* A heading such as "Wrote FILE", and the figures of a quantize job's or an evaluation's result. */
void cal_print_summary(const char *verb, const char *path, const json_t *result);

void cal_print_warnings(const json_t *warnings);

/* Prints the error and returns the exit status for it, unless it dies of an interrupt. */
int cal_print_failure(const cal_error *err);
