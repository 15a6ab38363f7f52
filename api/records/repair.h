/* Keeps damaged files from being used, and makes again those that were made from others.
 *
 * Every task lists the stored files that it `reads`, which the server verifies before it runs, and
 * those that it `may_replay`, which are verified afterwards if it did. When one is damaged, the
 * call is handled again or the job's step begins again. This time the damage is known, and so the
 * task gives way to one that `repairs` the file, or else fails with damaged_file. */
#pragma once

#include "api/records/resource.h"

/* Lists the files of a task that this transaction made, and puts a repair in its place if one of
 * them needs it. The transaction owns both tasks. */
cal_status cal_repair_first(cal_api *api, json_t **task, cal_error *err);

/* Whether an outcome is for cal_repair_finish(), after which its call or step starts again. */
bool cal_repair_is_due(const cal_outcome *outcome);
cal_status cal_repair_finish(cal_api *api, const cal_outcome *outcome, cal_error *err);

/* For a handler that sends stored files itself. True if it must return instead, because the call
 * has been given a `verify` task for the owner's files in these roles. */
bool cal_call_verifies_first(cal_api *api, cal_call *call, const char *owner,
                             const char *const *roles);

/* The first of an array of paths that is known to be damaged, or NULL. */
const char *cal_first_damaged(cal_api *api, const json_t *paths);

/* The next step in mending a stored file that no task needs yet, given the outcome of the last one
 * or NULL. Leaves *task alone once the file is sound or has no owner. The transaction owns it. */
cal_status cal_repair_advance(cal_api *api, const char *digest, const cal_outcome *outcome,
                              json_t **task, cal_error *err);

/* What a user must do about a damaged file with these owners, as storage/inspect.h lists them. NULL
 * if the daemon can make the file again. */
const char *cal_repair_remedy(const json_t *owners);
