/* The folder kept/, which holds the products that calibrations keep (engine/base/kept.h).
 *
 * A file is named CALIBRATION.REVISION.KEY, and its time is that of its last use. The database does
 * not know of these files, so evicting one needs no commit and no room on the disk, and a backup
 * leaves them out. The functions that take the data folder's path are safe from any thread. */
#pragma once

#include "storage/store.h"

/* A file's path, less its key. The caller frees it. */
char *cal_kept_files_prefix(const char *folder, const char *calibration, int64_t revision);

/* Moves a task's new products out of its scratch folder, and says whether it had any. */
bool cal_kept_files_adopt(const char *scratch, const char *prefix);

/* Evicts the files that were used longest ago, until the rest take at most `most_bytes`, and no
 * more than the disk has left. Returns whether it evicted any. */
bool cal_kept_files_trim(const char *folder, int64_t most_bytes);

int64_t cal_kept_files_bytes(const char *folder);

/* Deletes a calibration's files if it is gone, and otherwise those of its earlier revisions. NULL
 * stands for all calibrations. Call it outside a transaction. */
void cal_kept_files_forget(cal_store *store, const char *calibration);
