/* Whether the chosen files look alike, so that they may be mixed as samples.
 *
 * Files are grouped by their folder, their extension and the last word of their name, and a few of
 * each group are opened. Two groups differ if they hold different kinds of data or plainly
 * different values, as masks and photographs do. Groups whose files have the same names describe
 * the same things, so between them a different format or colour counts too. No word has a meaning
 * here. */
#pragma once

#include "engine/data/formats/dataset.h"

enum { CAL_MOST_LOOKS = 4 };

/* Groups that look alike. */
typedef struct {
    char description[96]; /* "gray PNG images with few values" */
    const char *example;
    size_t file_count;
} cal_look;

typedef struct {
    cal_look looks[CAL_MOST_LOOKS];
    size_t count;
    int *look_of; /* for each file of the data set: an index, or -1 if it was not compared */
} cal_looks;

/* Compares the files that are chosen but not insisted on. Notes groups that look alike and have the
 * same names. Clear *out, which starts zeroed. */
void cal_looks_compare(const cal_dataset *dataset, cal_looks *out);
void cal_looks_clear(cal_looks *looks);

/* What kind of data a usable file holds, such as "tables of text". */
const char *cal_looks_kind(const cal_dataset *dataset, const cal_data_file *file);
