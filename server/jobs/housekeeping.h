/* The service's periodic chores: expiry, orphaned and kept files, and the reserve. */
#pragma once

#include "server/config.h"
#include "storage/store.h"

/* `thorough` also looks through the folder for what a crash or a failed commit left behind. */
void cal_housekeeping_run(cal_store *store, const cal_config *config, bool thorough);

uint64_t cal_housekeeping_interval_ms(const cal_config *config);
