#include "api/handlers/jobs.h"

#include "api/handlers/handlers.h"
#include "api/problem.h"
#include "api/records/repair.h"
#include "engine/base/text.h"
#include "storage/queue.h"

#include <inttypes.h>

typedef struct {
    const char *name;
    cal_step_begin *begin;
    cal_step_finish *finish;
} step_kind;

static const step_kind step_kinds[] = {
    {"upload", cal_begin_upload_step, cal_finish_upload_step},
    {"calibrate", cal_begin_calibrate_step, NULL},
    {"fit", cal_begin_fit_step, cal_finish_fit_step},
    {"sum", cal_begin_sum_step, NULL},
    {"quantize", cal_begin_quantize_step, cal_finish_quantize_step},
    {"evaluate", cal_begin_evaluate_step, cal_finish_evaluate_step},
    {"generate", cal_begin_generate_step, cal_finish_generate_step},
};

cal_job cal_job_new(cal_api *api, const char *kind, const char *created_by)
{
    json_t *document = cal_resource_new(api, cal_id_random("job").text, created_by);
    json_object_update_new(
        document,
        json_pack("{s:s, s:s, s:{s:i, s:i, s:n}, s:n, s:n, s:n, s:{}, s:[], s:n, s:n}", "kind",
                  kind, "state", "queued", "progress", "done", 0, "total", 0, "stage", "error",
                  "result", "calibration", "request", "files", "started_at", "finished_at"));
    json_t *plan =
        cal_store_own(api->store, json_pack("{s:[], s:s*}", "steps", "creator", api->creator));
    return (cal_job){.api = api, .id = cal_id_of(document), .document = document, .plan = plan};
}

int64_t cal_queue_room(cal_api *api)
{
    return api->max_queue - cal_queue_length(api->store, NULL, false);
}

cal_status cal_queue_require_room(cal_api *api, cal_error *err)
{
    if (cal_queue_room(api) > 0)
        return CAL_OK;
    return cal_fail(err, CAL_BUSY, "queue_full",
                    "the queue has its limit of %" PRId64
                    " unfinished jobs; try again later, or raise --max-queue",
                    api->max_queue);
}

cal_status cal_job_for_call(cal_api *api, const cal_call *call, const char *kind, cal_job *out,
                            cal_error *err)
{
    *out = cal_job_new(api, kind, call->caller);
    if (json_is_object(call->body))
        json_object_set(out->document, "request", call->body);
    CAL_TRY(cal_resource_annotate_from_query(out->document, call, err));
    return cal_queue_require_room(api, err);
}

void cal_job_add_step(cal_job *job, json_t *step)
{
    json_array_append_new(json_object_get(job->plan, "steps"), step);
}

static void save_plan(const cal_job *job)
{
    cal_queue_put(job->api->store, job->id, cal_json_string_at(job->document, "calibration"),
                  json_is_true(json_object_get(job->plan, "writes")), job->plan);
}

void cal_job_submit(cal_job *job)
{
    cal_record_insert(job->api->store, "job", NULL, job->document);
    save_plan(job);
    job->api->queue_changed = true;
}

void cal_job_join(cal_job *job, json_t *calibration, bool writes)
{
    cal_store *store = job->api->store;
    json_object_set(job->document, "calibration", json_object_get(calibration, "id"));
    json_object_set_new(job->plan, "writes", json_boolean(writes));
    cal_record_update(store, job->document);
    save_plan(job);
    cal_record_hold(store, job->id, cal_id_of(calibration));
    /* A job counts as a use of the calibration, which puts off its expiry. */
    cal_record_update(store, calibration);
}

cal_status cal_job_calibration(const cal_job *job, json_t **out, cal_error *err)
{
    return cal_resource_find(job->api, "calibration",
                             cal_json_string_at(job->document, "calibration"), out, err);
}

void cal_job_hold_all(cal_job *job, json_t *ids)
{
    const char *id;
    json_t *value;
    json_object_foreach (ids, id, value)
        cal_record_hold(job->api->store, job->id, id);
}

void cal_job_reply(cal_job *job, cal_call *call)
{
    cal_resource_reply(job->api, call, "job", job->document, 202);
    cal_call_await(call, "job", job->id);
}

/* False if the job has ended or is gone. */
static bool load_job(cal_api *api, const char *id, cal_job *job)
{
    *job = (cal_job){.api = api,
                     .id = id,
                     .document = cal_record_find(api->store, "job", id),
                     .plan = cal_queue_plan(api->store, id)};
    job->step = json_array_get(json_object_get(job->plan, "steps"), 0);
    return job->document && job->plan;
}

static void drop_step(cal_job *job)
{
    json_t *steps = json_object_get(job->plan, "steps");
    const char *role = cal_json_string_at(job->step, "role");
    if (role)
        cal_file_drop(job->api->store, job->id, role);
    json_array_remove(steps, 0);
    job->step = json_array_get(steps, 0);
}

static json_t *final_progress(const cal_job *job, bool complete)
{
    const json_t *last = json_object_get(job->api->progress, job->id);
    int64_t total = CAL_MAX(cal_integer_at(last, "total"), (int64_t)complete);
    return json_pack("{s:I, s:I, s:O?}", "done",
                     (json_int_t)(complete ? total : cal_integer_at(last, "done")), "total",
                     (json_int_t)total, "stage", complete ? NULL : json_object_get(last, "stage"));
}

static void end_job(cal_job *job, const char *state, const cal_error *failure)
{
    cal_store *store = job->api->store;
    json_t *document = job->document;
    while (job->step)
        drop_step(job);
    json_t *made = json_object_get(job->plan, "made");
    if (made && json_object_update(json_object_get(document, "result"), made) != 0)
        json_object_set(document, "result", made);
    json_object_update_new(document, json_pack("{s:s, s:o, s:o?, s:o}", "state", state, "progress",
                                               final_progress(job, cal_equal(state, "succeeded")),
                                               "error", failure ? cal_problem(failure) : NULL,
                                               "finished_at", cal_timestamp(0)));
    cal_record_update(store, document);
    cal_record_release_all(store, job->id);
    cal_queue_remove(store, job->id);
    json_object_set_new(job->api->ended, job->id, json_true());
    job->api->queue_changed = true;
}

static cal_status find_step_kind(const cal_job *job, const step_kind **out, cal_error *err)
{
    CAL_EACH (kind, step_kinds, CAL_COUNT(step_kinds)) {
        *out = kind;
        if (cal_equal(kind->name, cal_json_string_at(job->step, "do")))
            return CAL_OK;
    }
    return cal_fail(err, CAL_INTERNAL, "internal_error", "the job's plan has an unknown step");
}

/* Keeps what explains a failure: the report of a job that missed a requirement, or the figures of a
 * fit that was rejected. */
static void keep_evidence(cal_job *job, const cal_outcome *outcome)
{
    const cal_file *report = cal_outcome_file(outcome, "report");
    if (report) {
        cal_file_put(job->api->store, job->id, "report", report);
        json_object_set_new(job->document, "files", json_pack("[s]", "report"));
    }
    json_t *summary = json_object_get(outcome->result, "summary");
    json_t *evidence = summary ? summary : json_object_get(outcome->result, "fit");
    json_object_set(job->document, "result", json_is_object(evidence) ? evidence : json_null());
}

static cal_status finish_step(cal_job *job, const cal_outcome *outcome, cal_error *err)
{
    if (cal_repair_is_due(outcome))
        return cal_repair_finish(job->api, outcome, err); /* and the step begins again */
    if (outcome->error.status != CAL_OK) {
        keep_evidence(job, outcome);
        *err = outcome->error;
        const char *subject = cal_json_string_at(job->step, "subject");
        if (subject)
            cal_error_set(err, err->status, err->code, "%s: %s", subject, err->detail);
        return err->status;
    }
    const step_kind *kind;
    CAL_TRY(find_step_kind(job, &kind, err));
    CAL_TRY(kind->finish(job, outcome, err));
    if (!job->repeat)
        drop_step(job);
    return CAL_OK;
}

static cal_status run_steps(cal_job *job, const cal_outcome *outcome, cal_error *err)
{
    bool changed = outcome;
    if (outcome)
        CAL_TRY(finish_step(job, outcome, err));
    while (job->step) {
        const step_kind *kind;
        CAL_TRY(find_step_kind(job, &kind, err));
        CAL_TRY(kind->begin(job, err));
        if (job->task) {
            CAL_TRY(cal_repair_first(job->api, &job->task, err));
            break;
        }
        drop_step(job);
        changed = true;
    }
    /* Starting a job writes nothing, and so costs no sync. */
    if (changed && job->step) {
        cal_record_update(job->api->store, job->document);
        save_plan(job);
    }
    return CAL_OK;
}

cal_status cal_job_advance(cal_api *api, const char *id, const cal_outcome *outcome, json_t **task,
                           cal_error *err)
{
    cal_job job;
    cal_store_begin(api->store, CAL_DURABLE);
    if (load_job(api, id, &job)) {
        api->creator = cal_json_string_at(job.plan, "creator");
        cal_error failure;
        if (run_steps(&job, outcome, &failure) != CAL_OK)
            end_job(&job, "failed", &failure);
        else if (!job.step)
            end_job(&job, "succeeded", NULL);
        api->creator = NULL;
    }
    CAL_TRY(cal_store_end(api->store, CAL_OK, err));
    *task = job.step ? json_incref(job.task) : NULL;
    return CAL_OK;
}

void cal_job_mark(cal_api *api, const char *id, bool running)
{
    cal_job job;
    cal_store_begin(api->store, CAL_RELAXED);
    if (load_job(api, id, &job)) {
        json_object_set_new(job.document, "state", json_string(running ? "running" : "queued"));
        if (!cal_json_string_at(job.document, "started_at"))
            json_object_set_new(job.document, "started_at", cal_timestamp(0));
        cal_record_update(api->store, job.document);
    }
    cal_error ignored;
    cal_store_end(api->store, CAL_OK, &ignored);
}

/* The scheduler kills the worker when it sees that the job has left the queue. */
cal_status cal_handle_cancel(cal_api *api, cal_call *call, cal_error *err)
{
    json_t *document;
    CAL_TRY(cal_resource_find(api, "job", call->id, &document, err));
    cal_job job;
    if (load_job(api, call->id, &job)) {
        end_job(&job, "cancelled", NULL);
        document = job.document;
    }
    cal_resource_reply(api, call, "job", document, 200);
    return CAL_OK;
}
