/* A job is a public document and a private plan, whose `steps` are done in order. A step is
 * {"do": name, ...}; it needs at most one task at a time, and its effects are committed together
 * with its removal from the plan, so that it counts exactly once. A step's `role` names a file that
 * the job owns until that step is over, and its `subject` goes before its task's error. */
#pragma once

#include "api/records/resource.h"

/* Everything in it belongs to the transaction. */
typedef struct {
    cal_api *api;
    const char *id;
    json_t *document;
    json_t *plan; /* {steps, writes, made, creator} */
    json_t *step; /* the first of the steps */
    json_t *task; /* set by a step that needs a worker */
    bool repeat;  /* set by a step that is not over although its task is */
} cal_job;

/* A step begins, and is over unless it has set a task; else it finishes when that has succeeded.
 * Either may fail the job, and what it changed before then is kept. */
typedef cal_status cal_step_begin(cal_job *job, cal_error *err);
typedef cal_status cal_step_finish(cal_job *job, const cal_outcome *outcome, cal_error *err);

cal_step_begin cal_begin_upload_step, cal_begin_calibrate_step, cal_begin_fit_step,
    cal_begin_sum_step, cal_begin_quantize_step, cal_begin_evaluate_step, cal_begin_generate_step;
cal_step_finish cal_finish_upload_step, cal_finish_fit_step, cal_finish_quantize_step,
    cal_finish_evaluate_step, cal_finish_generate_step;

/* A job with no steps, not yet submitted. */
cal_job cal_job_new(cal_api *api, const char *kind, const char *created_by);

/* The same with a request's name and labels, if the queue has room. */
cal_status cal_job_for_call(cal_api *api, const cal_call *call, const char *kind, cal_job *out,
                            cal_error *err);
int64_t cal_queue_room(cal_api *api);
cal_status cal_queue_require_room(cal_api *api, cal_error *err);

void cal_job_add_step(cal_job *job, json_t *step); /* takes the reference */

/* Inserts and queues the job. It can hold records and own files after this. */
void cal_job_submit(cal_job *job);

/* Ties a submitted job to a calibration, which orders it among that one's jobs. */
void cal_job_join(cal_job *job, json_t *calibration, bool writes);
cal_status cal_job_calibration(const cal_job *job, json_t **out, cal_error *err);

void cal_job_reply(cal_job *job, cal_call *call); /* 202 */

/* Makes a new job fit one more data set, and then submits it. */
void cal_partial_fit_add(cal_job *job, const json_t *calibration, const char *dataset,
                         json_t *options);
void cal_partial_fit_submit(cal_job *job, json_t *calibration);

/* Finds the data sets that a valid recipe names: {id: path}. */
cal_status cal_recipe_datasets(cal_api *api, const json_t *recipe, json_t **out, cal_error *err);
void cal_job_hold_all(cal_job *job, json_t *ids); /* the keys of an object */

/* Fails, saying why, unless the job has a file in this role. */
cal_status cal_job_require_output(cal_api *api, const json_t *job, const char *role,
                                  cal_error *err);
