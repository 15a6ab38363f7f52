/* Runs tasks in worker processes, for the service's loop. A task gets the idle worker that last had
 * its model, or another idle one, or a new one. The callers bound how many run at once. The pool
 * enforces the limits on time and memory, tries again when a worker dies, verifies the stored files
 * that a task lists (api/records/repair.h), and adopts the products that it kept.
 *
 * What memory a task needs is not known until it runs. So when the workers together exceed
 * --total-memory, idle ones are ended first, and then the largest task other than the oldest. That
 * one starts again when all tasks older than it are over, so none is stopped twice. */
#pragma once

#include "api/api.h"
#include "server/config.h"

#include <uv.h>

typedef struct cal_pool cal_pool;
typedef struct cal_work cal_work;

typedef struct {
    json_t *task;      /* the work takes this reference */
    const char *owner; /* the id of the job or the request, for the log */
    bool is_job;
    void (*on_progress)(void *user, json_t *progress); /* may be NULL */
    /* Called once, and never from cal_work_start(). The outcome and its files end with the call. */
    void (*on_done)(void *user, const cal_outcome *outcome);
    void *user;
} cal_order;

cal_pool *cal_pool_create(uv_loop_t *loop, const cal_config *config, cal_api *api);

/* Kills the workers; all work must have been cancelled. Free the pool after the loop has ended. */
void cal_pool_close(cal_pool *pool);
void cal_pool_free(cal_pool *pool);

/* Call this when stored files have been deleted. It ends the workers that still have one mapped. */
void cal_pool_release_deleted(cal_pool *pool);

cal_work *cal_work_start(cal_pool *pool, cal_order order);

/* Kills its worker. Nothing is reported afterwards. */
void cal_work_cancel(cal_work *work);
