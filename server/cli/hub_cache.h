/* One revision of a repository on the hub, in the cache that huggingface_hub keeps:
 *
 *     models--OWNER--NAME/blobs/HASH               a file's contents
 *                         refs/REVISION            the commit that a branch or tag last named
 *                         snapshots/COMMIT/PATH    a link to a blob
 *                         calibd/COMMIT.json       the commit's list of files, for use offline
 *
 * Every name and hash that the server sends is checked before it becomes part of a path. */
#pragma once

#include "server/cli/hub_transfer.h"
#include "server/cli/local_files.h"

typedef struct {
    const char *repository; /* OWNER/NAME */
    char *cache, *folder_name, *commit, *snapshot;
    cal_hub *hub; /* NULL when offline */
    json_t
        *files; /* {path: {size, hash}}; an entry is empty for a file that another program cached */
} cal_hub_revision;

/* Asks the hub for the revision's files, or else the cache if the hub is out of reach. `revision`
 * is NULL for the main branch. Clear *out, which starts zeroed, after a failure too. */
cal_status cal_hub_revision_open(const char *repository, const char *revision,
                                 cal_hub_revision *out, cal_error *err);
void cal_hub_revision_clear(cal_hub_revision *revision);

/* Sees to it that the snapshot holds this one of its files, with the right hash. */
cal_status cal_hub_revision_fetch(const cal_hub_revision *revision, const char *name,
                                  cal_error *err);
