#include "server/jobs/scheduler.h"

#include "api/records/resource.h"
#include "engine/base/text.h"
#include "server/background.h"
#include "server/log.h"
#include "storage/queue.h"

#include <stdio.h>

enum { TRIAL_HEAD_STARTS = 5, LEAST_TRIAL_MS = 1000, RETRY_MS = 500, MAX_SETBACKS = 3 };
enum { TICK_MS = 100 };

typedef struct {
    cal_scheduler *scheduler;
    cal_id job;     /* empty while the place is free */
    cal_work *work; /* NULL while it waits to try again */
    uint64_t started_ms, retry_ms;
    int setbacks;
    bool on_trial;
} place;

struct cal_scheduler {
    uv_loop_t *loop;
    const cal_config *config;
    cal_api *api;
    cal_pool *pool;
    uv_timer_t timer;
    place *places;
    size_t place_count, running;
    json_t *waiting;  /* {job: its group, or null once it has had its trial}, oldest first */
    json_int_t group; /* of the jobs that come before the next trial starts */
};

static void vacate(place *self)
{
    cal_scheduler *scheduler = self->scheduler;
    if (self->work)
        cal_work_cancel(self->work);
    json_object_del(scheduler->api->progress, self->job.text);
    scheduler->api->metrics->jobs_running = (int64_t)--scheduler->running;
    *self = (place){.scheduler = scheduler};
}

static void try_again_later(place *self, const cal_error *cause)
{
    self->retry_ms = uv_now(self->scheduler->loop) + RETRY_MS;
    /* A disk may stay full for hours, so only the first few delays are logged as warnings. */
    cal_log(++self->setbacks <= MAX_SETBACKS ? CAL_WARNING : CAL_DEBUG, "job_delayed", "{s:s, s:o}",
            "job_id", self->job.text, "detail", cal_json_text(cause->detail));
}

static void note_progress(void *user, json_t *progress)
{
    place *self = user;
    json_object_set(self->scheduler->api->progress, self->job.text, progress);
}

static void task_done(void *user, const cal_outcome *outcome);

static void advance(place *self, const cal_outcome *outcome)
{
    cal_scheduler *scheduler = self->scheduler;
    json_t *task = NULL;
    cal_error err;
    cal_api *api = scheduler->api;
    cal_status status = cal_job_advance(api, self->job.text, outcome, &task, &err);
    /* A job that cannot even record its failure would keep what it holds from expiring. */
    if (status == CAL_NO_SPACE && self->setbacks >= MAX_SETBACKS) {
        cal_store_set_reserve(api->store, false);
        status = cal_job_advance(api, self->job.text, &(cal_outcome){.error = err}, &task, &err);
        cal_store_set_reserve(api->store, true);
    }
    if (status != CAL_OK) {
        /* The outcome could not be recorded, so the step is still to do. */
        try_again_later(self, &err);
    } else if (task) {
        cal_order order = {task, self->job.text, true, note_progress, task_done, self};
        self->work = cal_work_start(scheduler->pool, order);
    } else {
        vacate(self);
    }
}

static void task_done(void *user, const cal_outcome *outcome)
{
    place *self = user;
    self->work = NULL;
    cal_status status = outcome->error.status;
    if ((status == CAL_IO || status == CAL_NO_SPACE) && self->setbacks < MAX_SETBACKS)
        try_again_later(self, &outcome->error);
    else
        advance(self, outcome);
}

static place *find_place(const cal_scheduler *scheduler, const char *job)
{
    CAL_EACH (each, scheduler->places, scheduler->place_count)
        if (cal_equal(each->job.text, job))
            return each;
    return NULL;
}

static void bury_job(cal_scheduler *scheduler, const char *id, const json_t *job)
{
    cal_metrics *metrics = scheduler->api->metrics;
    const char *state = cal_json_string_at(job, "state");
    const json_t *error = json_object_get(job, "error");
    (*(cal_equal(state, "succeeded") ? &metrics->jobs_succeeded
       : cal_equal(state, "failed")  ? &metrics->jobs_failed
                                     : &metrics->jobs_cancelled))++;
    cal_log(CAL_INFO, "job_ended", "{s:s, s:s*, s:s*, s:s*, s:s*}", "job_id", id, "kind",
            cal_json_string_at(job, "kind"), "state", state, "code",
            cal_json_string_at(error, "code"), "detail", cal_json_string_at(error, "detail"));
    place *taken = find_place(scheduler, id);
    if (taken)
        vacate(taken);
    json_object_del(scheduler->waiting, id);
    CAL_AUTO char *checkpoints = cal_queue_checkpoint_folder(scheduler->api->store, id);
    cal_remove_in_background(scheduler->loop, checkpoints);
}

/* Adds to `ended` the jobs that the API reported and whose end was committed. If the store fails,
 * the report is kept for the next call. */
static void read_news(cal_scheduler *scheduler, json_t *ended)
{
    cal_api *api = scheduler->api;
    json_auto_t *found = json_object();
    const char *id;
    json_t *value;
    cal_store_begin(api->store, CAL_DURABLE);
    json_object_foreach (api->ended, id, value) {
        if (!cal_queue_has(api->store, id))
            json_object_set_new(found, id, json_pack("O?", cal_record_find(api->store, "job", id)));
    }
    const json_t *ready = cal_queue_ready(api->store);
    cal_error err;
    if (cal_store_end(api->store, CAL_OK, &err) != CAL_OK)
        return;
    api->queue_changed = false;
    json_object_clear(api->ended);
    json_object_update(ended, found);
    json_object_foreach (found, id, value)
        bury_job(scheduler, id, value);
    for (size_t i = 0; i < json_array_size(ready); i++) {
        id = json_string_value(json_array_get(ready, i));
        if (!find_place(scheduler, id) && !json_object_get(scheduler->waiting, id))
            json_object_set_new(scheduler->waiting, id, json_integer(scheduler->group));
    }
}

static uint64_t age_ms(const place *self)
{
    return uv_now(self->scheduler->loop) - self->started_ms;
}

static uint64_t head_start_ms(const cal_scheduler *scheduler)
{
    return (uint64_t)(scheduler->config->head_start_seconds * 1000);
}

static void review(place *self)
{
    cal_scheduler *scheduler = self->scheduler;
    uint64_t trial_ms = CAL_MAX(TRIAL_HEAD_STARTS * head_start_ms(scheduler), LEAST_TRIAL_MS);
    if (scheduler->running < scheduler->place_count)
        self->on_trial = false;
    if (self->on_trial && age_ms(self) > trial_ms) {
        cal_log(CAL_INFO, "job_deferred", "{s:s}", "job_id", self->job.text);
        json_object_set_new(scheduler->waiting, self->job.text, json_null());
        cal_job_mark(scheduler->api, self->job.text, false);
        vacate(self);
    } else if (!self->work && uv_now(scheduler->loop) >= self->retry_ms) {
        advance(self, NULL);
    }
}

/* Takes the newest job of the group whose turn it is, and sends the rest of that group to the back.
 */
static const char *choose_for_trial(cal_scheduler *scheduler)
{
    const char *id, *chosen = NULL;
    json_t *group;
    json_int_t first = scheduler->group;
    json_object_foreach (scheduler->waiting, id, group) {
        if (json_is_integer(group) && json_integer_value(group) <= first) {
            first = json_integer_value(group);
            chosen = id;
        }
    }
    if (!chosen)
        return NULL;
    json_object_foreach (scheduler->waiting, id, group)
        if (json_integer_value(group) == first)
            json_integer_set(group, scheduler->group + 1);
    scheduler->group += 2;
    return chosen;
}

static bool start_next(cal_scheduler *scheduler)
{
    CAL_EACH (each, scheduler->places, scheduler->place_count)
        if (*each->job.text && age_ms(each) < head_start_ms(scheduler))
            return false;
    place *self = find_place(scheduler, "");
    bool on_trial = scheduler->running + 1 == scheduler->place_count;
    if (!self || scheduler->api->draining)
        return false;
    const char *job = on_trial ? choose_for_trial(scheduler)
                               : json_object_iter_key(json_object_iter(scheduler->waiting));
    if (!job)
        return false;
    snprintf(self->job.text, sizeof self->job.text, "%s", job);
    self->started_ms = uv_now(scheduler->loop);
    self->on_trial = on_trial;
    json_object_del(scheduler->waiting, self->job.text);
    scheduler->api->metrics->jobs_running = (int64_t)++scheduler->running;
    cal_log(CAL_INFO, "job_started", "{s:s}", "job_id", self->job.text);
    cal_job_mark(scheduler->api, self->job.text, true);
    advance(self, NULL);
    return true;
}

/* Waking the loop is enough: it updates the scheduler before it sleeps again. */
static void wake(uv_timer_t *timer)
{
    (void)timer;
}

json_t *cal_scheduler_update(cal_scheduler *scheduler)
{
    json_t *ended = json_object();
    CAL_EACH (each, scheduler->places, scheduler->place_count)
        if (*each->job.text)
            review(each);
    do {
        if (scheduler->api->queue_changed)
            read_news(scheduler, ended);
    } while (start_next(scheduler));
    if (scheduler->running || scheduler->api->queue_changed)
        uv_timer_start(&scheduler->timer, wake, TICK_MS, 0);
    return ended;
}

cal_scheduler *cal_scheduler_create(uv_loop_t *loop, const cal_config *config, cal_api *api,
                                    cal_pool *pool)
{
    cal_scheduler *scheduler = cal_alloc(1, sizeof *scheduler);
    size_t place_count = (size_t)config->jobs + 1;
    *scheduler = (cal_scheduler){.loop = loop,
                                 .config = config,
                                 .api = api,
                                 .pool = pool,
                                 .places = cal_alloc(place_count, sizeof(place)),
                                 .place_count = place_count,
                                 .waiting = json_object()};
    CAL_EACH (each, scheduler->places, place_count)
        each->scheduler = scheduler;
    uv_timer_init(loop, &scheduler->timer);
    api->queue_changed = true;
    return scheduler;
}

void cal_scheduler_close(cal_scheduler *scheduler)
{
    uv_close((uv_handle_t *)&scheduler->timer, NULL);
    CAL_EACH (each, scheduler->places, scheduler->place_count)
        if (*each->job.text)
            vacate(each);
}

void cal_scheduler_free(cal_scheduler *scheduler)
{
    json_decref(scheduler->waiting);
    free(scheduler->places);
    free(scheduler);
}
