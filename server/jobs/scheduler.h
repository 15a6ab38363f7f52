/* Decides which jobs run, on the service's loop.
 *
 * Jobs start in the order in which their turn came on their calibrations. A job runs alone for the
 * head start, so a string of short jobs shares one warm worker and all the cores; after that the
 * next may join it, up to --jobs. Beyond those there is one more place, in which a job is on trial:
 * if it proves long as well, it goes back to the queue. So a short job never waits for a long one
 * to end.
 *
 * The jobs that come during one trial form a group. Groups take turns at that place, each with its
 * newest job. A backlog that came before a job therefore costs it one trial, and jobs that come
 * later cannot keep it out. */
#pragma once

#include "server/jobs/pool.h"

typedef struct cal_scheduler cal_scheduler;

cal_scheduler *cal_scheduler_create(uv_loop_t *loop, const cal_config *config, cal_api *api,
                                    cal_pool *pool);

/* Acts on the API's news and on the time. Call it before the loop sleeps. Returns the set of jobs
 * that have ended since the last call, which the caller owns. */
json_t *cal_scheduler_update(cal_scheduler *scheduler);

/* Interrupts the jobs, which stay queued. Free the scheduler after the loop has ended. */
void cal_scheduler_close(cal_scheduler *scheduler);
void cal_scheduler_free(cal_scheduler *scheduler);
