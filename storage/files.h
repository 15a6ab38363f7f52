/* Files stored by content. A record owns files under roles such as "prepared"; a file is deleted
 * when it has no owner and no task is reading it. */
#pragma once

#include "engine/base/digest.h"
#include "storage/store.h"

typedef struct {
    const char *path; /* NULL when there is no such file */
    cal_digest digest;
    uint64_t size_bytes;
} cal_file;

/* A file is sealed once it is hashed and synced. Both block, need no store, and follow no link.
 * With `will_sync` the disk starts on the file at once, so that several can share one wait. */
cal_status cal_file_hash(cal_file *file, bool will_sync, cal_error *err);
cal_status cal_file_sync(const cal_file *file, cal_error *err);

/* Gives a sealed or already stored file to a record, in place of all that had the role. A sealed
 * file is moved into the store unless a copy there is known to be sound, so it mends a bad one. */
void cal_file_put(cal_store *store, const char *owner, const char *role, const cal_file *file);
void cal_file_drop(cal_store *store, const char *owner, const char *role);
cal_file cal_file_find(cal_store *store, const char *owner, const char *role);
cal_file cal_file_find_by_digest(cal_store *store, const char *digest); /* under any owner */

/* A role can be made of several files, so that adding to it need not rewrite it. */
typedef struct {
    json_t *paths; /* in order: the file that was put, then those appended */
    uint64_t first_bytes, appended_bytes;
} cal_file_series;

void cal_file_append(cal_store *store, const char *owner, const char *role, const cal_file *file);
cal_file_series cal_file_find_series(cal_store *store, const char *owner, const char *role);

/* {owner, role} if this transaction has looked the path up, else NULL. */
const json_t *cal_file_found(const cal_store *store, const char *path);

/* [{id, type, role}] of the records that own a stored file, other than jobs. */
json_t *cal_file_owners(cal_store *store, const char *path);

/* Keeps (+1) or lets go of (-1) each stored file in an array of paths, which may be NULL. */
void cal_files_borrow(cal_store *store, const json_t *paths, int change);

/* The digests of the files that lie in the store and have no owner. */
json_t *cal_files_unowned(cal_store *store);

/* Puts those files up for the next sweep: a crash or a failed commit orphaned them. */
void cal_files_suspect_unowned(cal_store *store);

/* Deletes the files that lost their last owner. Call it outside a transaction. Freeing a large
 * file's blocks takes time, so its last descriptor goes to `close_later`. Returns whether it
 * deleted any. */
bool cal_files_sweep(cal_store *store, void (*close_later)(void *user, int fd), void *user);
