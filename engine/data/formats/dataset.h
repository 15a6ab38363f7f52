/* An uploaded file, with any archives in it, indexed into tables.
 *
 * Opening lists the files, and indexes those of arrays. cal_dataset_choose() (choice.h) then
 * indexes what else the model could take, and leaves in `tables` those that hold its samples. */
#pragma once

#include "engine/data/formats/companions.h"
#include "engine/data/formats/formats.h"

/* A zip of .npy files may be one table of named arrays, as an npz is, or many files of samples.
 * The bytes do not say which, so the reader says what it is looking for. */
typedef struct {
    const char *const *names; /* ends with NULL; NULL when there is no model to say */
    bool lone;                /* one array would do, whatever its name */
    bool classes;             /* folders are classes, whatever they are called */
    bool everything;          /* no file is passed over for looking like labels */
} cal_wanted;

/* The data set borrows what this points to. */
typedef struct {
    const char *path, *scratch;
    cal_limits limits;
    cal_wanted wanted;
    bool verify;         /* also check checksums and the headers of images and recordings */
    const json_t *files; /* the fit option, or NULL */
    cal_csv_options csv;
} cal_dataset_request;

/* What a file would give the model. */
typedef enum {
    CAL_USE_NONE,
    CAL_USE_NUMBERS,
    CAL_USE_NAMED, /* numbers under an input's name */
    CAL_USE_TEXT,
    CAL_USE_IMAGES,
    CAL_USE_SOUND,
} cal_file_use;

/* One file, or several files of one array each that make one table. */
typedef struct {
    const char *path; /* NULL for the upload itself */
    cal_extent bytes;
    const cal_file_format *format; /* NULL if calibd does not read it */
    cal_file_contents contents;
    const cal_error *fault; /* why it could not be read, where that is known; else NULL */
    size_t table;           /* its index in `tables`, plus one; or 0 */
    json_t *notes;          /* from indexing it, for if it is chosen; or NULL */
    cal_file_use use;
    enum {
        CAL_FILE_OPEN,
        CAL_FILE_CHOSEN,
        CAL_FILE_LABELS,   /* by its name */
        CAL_FILE_LEFT_OUT, /* by the option `files` */
        CAL_FILE_GROUPED,  /* a later entry stands for it */
    } state;
    bool insisted; /* a pattern of `files` matches the file itself, so no rule passes it over */
} cal_data_file;

typedef struct cal_dataset {
    cal_dataset_request request;
    const char *format;
    cal_data_file *files; /* in natural order of their names; each archive's npy files come last */
    size_t file_count;
    cal_table *tables; /* once chosen: in that order, and then the images or recordings */
    size_t table_count;
    cal_companions companions;
    json_t *notes; /* [{code, detail}] */
    cal_arena *arena;
    cal_extent file;
    cal_spill spill, strings, lists;
} cal_dataset;

cal_status cal_dataset_open(const cal_dataset_request *request, cal_dataset **out, cal_error *err);
void cal_dataset_free(cal_dataset *dataset);
CAL_OWNED_TYPE(cal_dataset)

/* Indexes the files that opening left: all, or only Parquet's, which may hold images or recordings.
 * One that turns out to be unreadable gets a `fault`. Many threads may then read the cells. */
cal_status cal_dataset_index(cal_dataset *dataset, bool only_parquet, cal_error *err);

static inline cal_table *cal_dataset_table(const cal_dataset *dataset, const cal_data_file *file)
{
    return file->table ? &dataset->tables[file->table - 1] : NULL;
}

/* {format, samples, arrays: [{name, dtype, shape}], warnings}, as far as they can be told without
 * a model. Chooses the likeliest files, and fails if no model could use any. */
cal_status cal_dataset_describe(cal_dataset *dataset, json_t **out, cal_error *err);

/* Whether its text files look like a document each, rather than lists with a sample on each line.
 */
bool cal_dataset_has_documents(const cal_dataset *dataset);

/* The table of images or recordings, or NULL. */
cal_table *cal_dataset_files(const cal_dataset *dataset);

/* Adds to that table a column that numbers their folders. */
cal_status cal_dataset_label_files(cal_dataset *dataset, const char *name, cal_error *err);
