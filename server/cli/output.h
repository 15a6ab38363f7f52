/* Files and folders that appear whole or not at all, and never in the place of an input. */
#pragma once

#include "engine/base/error.h"

/* Refuses a path that cannot be written or that is a recorded input. Call it once all inputs are
 * known, and before the work. */
cal_status cal_output_check(const char *path, cal_error *err);

/* The absolute path of an output, without the links that lead to its folder, so that two spellings
 * can be compared. The caller frees it. */
char *cal_output_resolve(const char *path);

typedef struct {
    char *path;
    char *draft_path; /* a hidden file beside it, to write to; NULL once published */
} cal_output_file;

cal_status cal_output_file_open(const char *path, cal_output_file *out, cal_error *err);

/* Does nothing for an output that was never opened. */
cal_status cal_output_file_publish(cal_output_file *output, cal_error *err);

/* Removes the draft unless it was published. */
void cal_output_file_clear(cal_output_file *output);

cal_status cal_output_json(const json_t *json, const char *path, cal_error *err);

/* A folder that exists is filled and not replaced: it may be private, a mount point, or the working
 * folder of a shell. Its draft then lies inside it, and otherwise beside it. */
typedef struct {
    char *path; /* as it was given, less any last slash */
    char *draft_path;
} cal_output_folder;

/* The folder must be new, or hold only hidden files. Clear *out after a failure too. */
cal_status cal_output_folder_open(const char *path, cal_output_folder *out, cal_error *err);

/* Gives the path of a file in the draft, and makes the folders above it. The caller frees it. */
cal_status cal_output_folder_place(const cal_output_folder *folder, const char *name, char **out,
                                   cal_error *err);

cal_status cal_output_folder_publish(cal_output_folder *folder, cal_error *err);

/* Removes the draft unless it was published. */
void cal_output_folder_clear(cal_output_folder *folder);
