/* The way forward for a folder whose database is damaged or older than its files. */
#pragma once

#include "engine/base/error.h"

/* Copies the database's sound rows into a new one. The old database, and the files that the new one
 * does not name, move to unclaimed/; nothing is deleted. No daemon may be serving the folder.
 * Gives {records, lost: [id], rebuilt: [id of a lost calibration that was made anew for its fits],
 * unclaimed: the number of files moved}. */
cal_status cal_store_recover(const char *folder, json_t **out, cal_error *err);
