/* A temporary folder and a process, the tenant, that works in it. Neither outlives the command,
 * even after `kill -9`.
 *
 * A keeper process owns both. It waits on a pipe that only the command holds open; when that
 * closes, for whatever reason, it kills the tenant with all its children and removes the folder.
 * Create a workspace before starting any thread. */
#pragma once

#include "engine/base/memory.h"

typedef struct cal_workspace cal_workspace;

/* Runs in the new process, which ends when it returns. */
typedef void cal_tenant(const char *folder, void *user);

cal_status cal_workspace_create(cal_tenant *run, void *user, cal_workspace **out, cal_error *err);

/* Returns once everything is gone. */
void cal_workspace_free(cal_workspace *workspace);
CAL_OWNED_TYPE(cal_workspace)

/* Waits for a line on the tenant's standard output. The caller frees it; it is NULL if the tenant
 * ended first. Fails only when interrupted. */
cal_status cal_workspace_read_line(cal_workspace *workspace, char **out, cal_error *err);

/* Fills `answer`, an object, in a tenant. */
typedef cal_status cal_tenant_call(const char *folder, void *user, json_t *answer, cal_error *err);

/* Runs one function in a workspace of its own, so that a crash leaves a message and no files.
 * `action` completes "the process that was to ...". The caller owns *workspace and
 * *answer, after a failure too. */
cal_status cal_workspace_call(cal_tenant_call *call, void *user, const char *action,
                              cal_workspace **workspace, json_t **answer, cal_error *err);
