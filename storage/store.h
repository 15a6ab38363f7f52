/* The data folder: one SQLite database, and files named by their SHA-256.
 *
 *   calibd.db      records, the job queue, and which files each record owns
 *   stamp          how many commits the database must have seen
 *   files/         immutable; a file is synced before the row that names it is committed
 *   uploads/       request bodies on their way in
 *   scratch/       one folder for each running task
 *   checkpoints/   one folder for each interrupted or running job
 *   kept/          what calibrations keep for later tasks; see kept_files.h
 *   to-mend/       an empty file for each damaged one that a backup or check has found
 *   reserve        space set aside so that deleting still works on a full disk
 *   unclaimed/     what `calibd recover` set aside; the daemon never looks at it
 *
 * One thread uses a store, always inside cal_store_begin() and cal_store_end(). The first failure
 * in a transaction sticks: later calls do nothing and find nothing, and cal_store_end() reports it
 * in place of whatever the caller concluded. The JSON and text that a call returns belong to the
 * transaction and last until the next one begins. */
#pragma once

#include "engine/base/memory.h"

typedef struct cal_store cal_store;

/* Creates or migrates the folder, locks it, and clears what a crash left. A folder whose database
 * is lost, damaged or older than its files is refused, and left as it is. */
cal_status cal_store_open(const char *folder, cal_store **out, cal_error *err);
void cal_store_free(cal_store *store);
CAL_OWNED_TYPE(cal_store)

const char *cal_store_folder(const cal_store *store); /* absolute; safe from any thread */

/* A relaxed commit is not synced: it survives a crash of the process, but maybe not a power cut. */
typedef enum { CAL_DURABLE, CAL_RELAXED } cal_durability;
void cal_store_begin(cal_store *store, cal_durability durability);

/* Commits if `status` is CAL_OK and nothing failed; otherwise rolls back. */
cal_status cal_store_end(cal_store *store, cal_status status, cal_error *err);

/* Hands a value to the transaction, and returns it. */
json_t *cal_store_own(cal_store *store, json_t *value);

/* Gives up the reserve, or takes back as much of it as there is room for. It grows with the
 * database, so it has room for any transaction that only deletes. Call this outside a transaction.
 */
void cal_store_set_reserve(cal_store *store, bool held);

uint64_t cal_disk_free_bytes(const char *folder); /* safe from any thread */

/* With less room than this, all kept files are evicted and no new ones are made. */
enum { CAL_NEARLY_FULL_BYTES = 8 << 20 };
