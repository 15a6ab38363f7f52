/* `hf:OWNER/NAME[@REVISION]` as a model: fetches the files that a command needs, and no others. */
#pragma once

#include "server/cli/local_files.h"

bool cal_is_hub_name(const char *argument);

/* Gives a folder in the cache and the names of the files that were wanted of it; it may hold more.
 * Those are the model that `file_name` picks, with its external data and companions. With
 * `whole_folder` they are also all that is neither a model nor a spare checkpoint, and without a
 * `file_name` every model but the variants. The caller owns both results, after a failure too. */
cal_status cal_hub_fetch(const char *argument, const char *file_name, bool whole_folder,
                         char **folder, cal_name_list *names, cal_error *err);
