/* The files that say how to prepare a model's data, such as tokenizer.json. They lie in the data
 * set's archive, or beside the model in its own. */
#pragma once

#include "engine/base/limits.h"
#include "engine/data/formats/extent.h"

/* Those that calibd reads. The list ends with NULL. */
extern const char *const cal_companion_names[];

/* Whether the file is one of those, or another part of a model's folder, or a README. */
bool cal_is_companion(const char *path);

typedef struct {
    const char *name; /* without its folder */
    cal_extent file;
} cal_companion;

/* The files beside an uploaded model, and what has been made of them. All the data sets of a task
 * share one, so that the archive is unpacked and its tokenizer is read only once. Start with the
 * first three fields, of which the names may be NULL. Only one thread may use it at a time. */
typedef struct cal_model_files {
    const char *path, *file_name;
    bool as_version_0_1; /* a fit of that version is being repaired, and needs its old samples */
    bool opened;
    cal_extent archive;
    cal_spill spill;
    cal_companion *files;
    size_t file_count;
    struct cal_shared_value *shared;
    size_t shared_count;
} cal_model_files;

void cal_model_files_clear(cal_model_files *model);

/* Start with the first three fields. The model's archive is opened when it is first needed. */
typedef struct {
    cal_model_files *model; /* borrowed; NULL where there is no model */
    cal_limits limits;
    cal_spill spill; /* only its folder is used */
    cal_companion *of_data;
    size_t data_count;
    cal_model_files no_model; /* stands in for a `model` of NULL */
} cal_companions;

void cal_companions_clear(cal_companions *companions);

/* Keeps a file of the data set if it is one that calibd reads. */
void cal_companions_add(cal_companions *companions, const char *path, cal_extent file);

/* Parses the data set's file of that name, or else the model's. *out is NULL if neither has one, or
 * the data set has several that differ. */
cal_status cal_companions_load(cal_companions *companions, const char *name, json_t **out,
                               cal_error *err);

/* Something costly that follows from the files alone. */
typedef struct {
    size_t size_bytes;
    cal_status (*make)(cal_companions *companions, void *zeroed, cal_error *err);
    void (*clear)(void *value); /* after a failure too */
} cal_shared_kind;

/* Makes the value, unless an earlier data set of the task had the same files. The model's files own
 * it. */
cal_status cal_companions_share(cal_companions *companions, const cal_shared_kind *kind,
                                const void **out, cal_error *err);

/* The settings of one part of a processor, such as "image_processor": from processor_config.json,
 * or else all of preprocessor_config.json. *source names the file. */
cal_status cal_companions_load_processor(cal_companions *companions, const char *const *parts,
                                         json_t **out, const char **source, cal_error *err);
