/* From DATA on a command line to the files of one data set. */
#pragma once

#include "engine/data/formats/formats.h"
#include "server/cli/upload_stream.h"

typedef struct {
    char *path;
    char *member;                 /* its name in the upload; NULL for a lone file that needs none */
    const cal_file_format *named; /* its format if it is one of several arguments; else NULL */
    bool sent;
} cal_data_file;

/* In the order given, and then by name. Hidden files inside folders are left out. */
typedef struct {
    cal_data_file *items;
    size_t count;
    bool from_several_arguments, is_packed;
    json_t *uploaded; /* {a choice of the files: the data set that holds them} */
} cal_data_files;

/* Records the files as inputs. Clear *out, which starts zeroed, after a failure too. */
cal_status cal_data_files_find(char *const *paths, size_t count, cal_data_files *out,
                               cal_error *err);
void cal_data_files_clear(cal_data_files *files);

/* `choice` has a '1' for each file that is to go, and a '0' for each other; NULL stands for all.
 * Those that go are marked as `sent`. */
cal_status cal_data_files_pack(cal_data_files *files, const char *choice, cal_upload_stream *into,
                               cal_error *err);
