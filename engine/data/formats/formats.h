/* The table of file formats: how each is told from its first bytes or its name, and indexed. */
#pragma once

#include "engine/data/formats/table.h"

typedef enum {
    CAL_HOLDS_OTHER, /* nothing that could be samples */
    CAL_HOLDS_FILES, /* it is an archive */
    CAL_HOLDS_ARRAY, /* one, which takes its name from the file's path */
    CAL_HOLDS_ARRAYS,
    CAL_HOLDS_TABLE,
    CAL_HOLDS_TEXT,
    CAL_HOLDS_IMAGE,
    CAL_HOLDS_SOUND,
} cal_file_contents;

typedef enum {
    CAL_TOLD_BY_BYTES,  /* and a file that only has the extension is damaged */
    CAL_TOLD_BY_EITHER, /* its reader complains of such a file, if it comes to be read */
    CAL_TOLD_BY_BOTH,
    CAL_TOLD_BY_NAME, /* where it has one; an upload has none, and is told by its bytes */
} cal_file_evidence;

typedef struct {
    const char *name;
    const char *extensions[4];
    bool (*sniff)(const cal_file_head *head); /* NULL if its bytes do not show it */
    cal_file_evidence evidence;
    cal_file_contents contents;
    /* NULL for archives, images and recordings. Fills a zeroed table, which the caller clears after
     * a failure too. */
    cal_status (*index)(const cal_reading *reading, cal_table *out, cal_error *err);
} cal_file_format;

/* `path` is NULL for a file with no name. *out is NULL for an unknown format. */
cal_status cal_file_format_detect(cal_extent file, const char *path, const cal_file_format **out,
                                  cal_error *err);

/* The format that a path's extension stands for, or NULL. */
const cal_file_format *cal_file_format_named(const char *path);

#define CAL_SEND_INSTEAD                                                                           \
    "send npy, npz, safetensors, JSON, JSON Lines, CSV, Parquet, UTF-8 text, images or "           \
    "recordings, or a zip or tar of those"

/* Fails, saying what a file of unknown format seems to be and what to send instead. */
cal_status cal_file_format_refuse(cal_extent file, const char *label, cal_error *err);

/* An array in Fortran order is rewritten to the spill. */
cal_status cal_npy_index(const cal_reading *reading, cal_table *out, cal_error *err);
cal_status cal_safetensors_index(const cal_reading *reading, cal_table *out, cal_error *err);

/* These write their values to the spill. */
cal_status cal_json_index(const cal_reading *reading, cal_table *out, cal_error *err);
cal_status cal_csv_index(const cal_reading *reading, cal_table *out, cal_error *err);
cal_status cal_parquet_index(const cal_reading *reading, cal_table *out, cal_error *err);
cal_status cal_tensor_proto_index(const cal_reading *reading, cal_table *out, cal_error *err);
bool cal_tensor_proto_sniff(const cal_file_head *head);

/* Lines of text, or a table if that is what they turn out to be. */
cal_status cal_text_index(const cal_reading *reading, cal_table *out, cal_error *err);
bool cal_text_sniff(const cal_file_head *head);

/* The name of a type in a safetensors header, or NULL for one that the format lacks. */
const char *cal_safetensors_type(cal_dtype dtype);
