/* Backing up and verifying a data folder, with or without a daemon serving it. Both keep the daemon
 * from deleting files meanwhile, and change nothing but to leave it a note of each damaged file.
 *
 * Damage is a finding and not a failure, so both give {records, files, bytes, problems: [text],
 * damaged: [{path, is_known, owners: [{id, type, role, has_dataset}]}]}. A file `is_known` if the
 * daemon had found the damage before, and a fit `has_dataset` if that is still stored. */
#pragma once

#include "engine/base/error.h"

/* Makes `destination`, which must be new or empty, a data folder as of one moment. Damaged files
 * are left out. */
cal_status cal_store_backup(const char *folder, const char *destination, json_t **out,
                            cal_error *err);

cal_status cal_store_check(const char *folder, json_t **out, cal_error *err);
