/* The API's entry points. All run on the store's thread, each as one transaction, and none waits
 * for a worker: where one is needed they hand out a task, and are called again with its outcome. */
#pragma once

#include "api/call.h"
#include "api/handlers/metrics.h"

typedef struct {
    cal_store *store;
    cal_metrics *metrics;
    int64_t max_queue;
    double checkpoint_seconds;
    bool draining;
    const char *creator; /* the token's name, if this call or job may only see what it made */
    json_t *progress;    /* {job: progress} of the running jobs, kept by the scheduler */
    /* These two tell the scheduler what has changed, and it clears them. After a rollback they may
     * report a change that did not happen. */
    bool queue_changed;
    json_t *ended; /* a set of job ids */
} cal_api;

typedef struct {
    const char *role;
    cal_file file;
} cal_output;

/* A task's outcome. Its files are hashed and synced, except `body`, which is only hashed. */
typedef struct {
    const json_t *task;
    json_t *result; /* may be NULL after a failure */
    cal_error error;
    /* An input was damaged, so the other fields must not be used. */
    bool found_damage;
    cal_output *outputs;
    size_t output_count;
} cal_outcome;

const cal_file *cal_outcome_file(const cal_outcome *outcome, const char *role); /* or NULL */
cal_status cal_outcome_require(const cal_outcome *outcome, const char *role, const cal_file **out,
                               cal_error *err);

/* Without an outcome, this sets the call's reply or its task. The task may be dropped, and the call
 * handled again later.
 *
 * With that task's outcome it sets the reply, or leaves it unset if the call must be handled again:
 * when the task's inputs have changed meanwhile, or when it only verified or repaired them. */
void cal_api_handle(cal_api *api, cal_call *call, const cal_outcome *outcome);

/* Brings the reply of a call that waited up to date. */
void cal_api_refresh(cal_api *api, cal_call *call);

/* Records the outcome of a job's last task, if there was one, and gives its next task, or NULL once
 * the job has ended. Fails only when the store does, and then nothing was recorded. */
cal_status cal_job_advance(cal_api *api, const char *id, const cal_outcome *outcome, json_t **task,
                           cal_error *err);

/* Shows an unfinished job as running or as queued. Best effort. */
void cal_job_mark(cal_api *api, const char *id, bool running);
