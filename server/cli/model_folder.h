/* Sorts the files of a model's folder by what becomes of them in the folder that is written. */
#pragma once

#include "server/cli/model_source.h"

/* All names are relative to the folder. The models' external data is in none of the lists. */
typedef struct {
    cal_name_list models;      /* to quantize */
    cal_name_list variants;    /* other precisions of those */
    cal_name_list others;      /* to copy as they are */
    cal_name_list checkpoints; /* weights for other frameworks, to leave out */
    cal_name_list data;        /* the command's other inputs and their folders, to leave out */
} cal_model_folder;

/* Call it once DATA is recorded as input; it then records the folder's files too. `file_name` is
 * NULL for all the models. Clear *out, which starts zeroed, after a failure too. */
cal_status cal_model_folder_sort(const cal_model_source *source, const char *file_name,
                                 cal_model_folder *out, cal_error *err);
void cal_model_folder_clear(cal_model_folder *folder);
