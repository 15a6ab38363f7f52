/* Backing up and verifying a data folder, with or without a daemon serving it. Both only read it,
 * and keep the daemon from deleting files meanwhile. */
#pragma once

#include "engine/base/error.h"

/* Makes `destination`, which must be new or empty, a data folder as of one moment. */
cal_status cal_store_backup(const char *folder, const char *destination, cal_error *err);

/* Gives {records, files, bytes, problems: [text]}. Damage is a problem, not a failure. */
cal_status cal_store_check(const char *folder, json_t **out, cal_error *err);
