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

/* Gives a sealed or already stored file to a record, in place of any that had the role. The file
 * is linked, so the caller still removes the original. */
void cal_file_put(cal_store *store, const char *owner, const char *role, const cal_file *file);
void cal_file_drop(cal_store *store, const char *owner, const char *role);
cal_file cal_file_find(cal_store *store, const char *owner, const char *role);
uint64_t cal_files_total_bytes(cal_store *store);

/* Keeps (+1) or lets go of (-1) each stored file whose path appears in a task. */
void cal_files_borrow(cal_store *store, json_t *task, int change);

/* Puts every stored file up for the next sweep, which finds those that a crash orphaned. */
void cal_files_suspect_all(cal_store *store);

/* Deletes the files that lost their last owner. Call it outside a transaction. Freeing a large
 * file's blocks takes time, so its last descriptor goes to `close_later`. */
void cal_files_sweep(cal_store *store, void (*close_later)(void *user, int fd), void *user);
