#include "server/jobs/service.h"

#include "api/problem.h"
#include "api/routes.h"
#include "engine/base/text.h"
#include "server/background.h"
#include "server/jobs/housekeeping.h"
#include "server/jobs/mender.h"
#include "server/jobs/scheduler.h"
#include "storage/queue.h"

#include <unistd.h>

enum { LANE_WIDTH = 3, LONGEST_WAIT_SECONDS = 600, THOROUGH_EVERY_MS = 3600 * 1000 };

typedef TAILQ_HEAD(, cal_ticket) ticket_list;

/* A lane runs one task at a time. Another may start once that one has run for --head-start. */
typedef struct {
    ticket_list queued, running; /* the newest running ticket is the first */
    int running_count;
} lane;

struct cal_service {
    const cal_config *config;
    uv_thread_t thread;
    uv_loop_t loop;
    cal_mailbox inbox;
    char review_letter, drain_letter, stop_letter; /* only their addresses matter */
    uv_prepare_t before_sleep;
    uv_timer_t wait_timer, chore_timer;
    uint64_t next_thorough_ms;

    cal_api api;
    cal_pool *pool;
    cal_scheduler *scheduler;
    cal_mender mender;
    lane lanes[CAL_LANE_COUNT];
    ticket_list waiters;
};

static bool job_is_unfinished(cal_store *store, const char *job)
{
    cal_error err;
    cal_store_begin(store, CAL_DURABLE);
    bool found = cal_queue_has(store, job);
    return cal_store_end(store, CAL_OK, &err) == CAL_OK && found;
}

/* Sends an answered call back, unless it is to wait for a job first. */
static void settle(cal_service *service, cal_ticket *ticket)
{
    cal_call *call = &ticket->call;
    if (call->awaited_job && call->wait_seconds > 0) {
        if (!service->api.draining && job_is_unfinished(service->api.store, call->awaited_job)) {
            double seconds = CAL_MIN(call->wait_seconds, LONGEST_WAIT_SECONDS);
            ticket->deadline_ms = uv_now(&service->loop) + (uint64_t)(seconds * 1000);
            TAILQ_INSERT_TAIL(&service->waiters, ticket, link);
            return;
        }
        cal_api_refresh(&service->api, call); /* a remembered reply may be older than the job */
    }
    cal_mailbox_post(ticket->return_to, ticket);
}

static void wake_up(uv_timer_t *timer)
{
    (void)timer;
}

static void release_waiters(cal_service *service, const json_t *ended)
{
    uint64_t now = uv_now(&service->loop);
    uint64_t soonest = UINT64_MAX;
    for (cal_ticket *ticket = TAILQ_FIRST(&service->waiters), *next; ticket; ticket = next) {
        next = TAILQ_NEXT(ticket, link);
        if (now < ticket->deadline_ms && !service->api.draining &&
            ticket->client == CAL_CLIENT_WAITS &&
            !json_object_get(ended, ticket->call.awaited_job)) {
            soonest = CAL_MIN(soonest, ticket->deadline_ms);
            continue;
        }
        TAILQ_REMOVE(&service->waiters, ticket, link);
        cal_api_refresh(&service->api, &ticket->call);
        cal_mailbox_post(ticket->return_to, ticket);
    }
    if (soonest != UINT64_MAX)
        uv_timer_start(&service->wait_timer, wake_up, soonest - now, 0);
}

static lane *lane_of(cal_service *service, const cal_ticket *ticket)
{
    return &service->lanes[ticket->call.route->lane];
}

static bool has_room(cal_service *service, const lane *self)
{
    const cal_ticket *newest = TAILQ_FIRST(&self->running);
    return !newest ||
           (self->running_count < LANE_WIDTH && uv_now(&service->loop) >= newest->deadline_ms);
}

static bool only_reads(const cal_call *call)
{
    return call->route->only_reads || cal_equal(call->route->method, "GET");
}

/* A call whose calibration changed under its task has to run again. Further changes then wait for
 * it, or a stream of quick ones could keep a slow one from ever ending. */
static bool must_give_way(const lane *self, const cal_call *call)
{
    if (!call->id || only_reads(call))
        return false;
    for (cal_ticket *each = TAILQ_FIRST(&self->running); each; each = TAILQ_NEXT(each, link))
        if (each->repeats && cal_equal(each->call.id, call->id))
            return true;
    return false;
}

static cal_ticket *next_in_turn(const lane *self)
{
    cal_ticket *ticket = TAILQ_FIRST(&self->queued);
    while (ticket && must_give_way(self, &ticket->call))
        ticket = TAILQ_NEXT(ticket, link);
    return ticket;
}

static void task_done(void *user, const cal_outcome *outcome)
{
    cal_ticket *ticket = user;
    cal_service *service = ticket->service;
    lane *self = lane_of(service, ticket);
    TAILQ_REMOVE(&self->running, ticket, link);
    self->running_count--;
    cal_api_handle(&service->api, &ticket->call, outcome);
    ticket->repeats = !ticket->call.reply.status;
    if (ticket->repeats)
        TAILQ_INSERT_HEAD(&self->queued, ticket, link);
    else
        settle(service, ticket);
}

static void start_task(cal_service *service, cal_ticket *ticket)
{
    lane *self = lane_of(service, ticket);
    cal_order order = {
        CAL_TAKE(ticket->call.task), ticket->request_id, false, NULL, task_done, ticket};
    ticket->service = service;
    ticket->deadline_ms =
        uv_now(&service->loop) + (uint64_t)(service->config->head_start_seconds * 1000);
    ticket->work = cal_work_start(service->pool, order);
    TAILQ_INSERT_HEAD(&self->running, ticket, link);
    self->running_count++;
}

/* A call that has to queue is handled again at its turn, so that its task is never stale. Handling
 * it at once as well answers all that needs no worker. */
static void handle_call(cal_service *service, cal_ticket *ticket, bool its_turn)
{
    lane *self = lane_of(service, ticket);
    cal_api_handle(&service->api, &ticket->call, NULL);
    if (!ticket->call.task)
        settle(service, ticket);
    else if (its_turn || (TAILQ_EMPTY(&self->queued) && has_room(service, self) &&
                          !must_give_way(self, &ticket->call)))
        start_task(service, ticket);
    else
        TAILQ_INSERT_TAIL(&self->queued, ticket, link);
}

static void close_descriptor(void *fd)
{
    close(*(int *)fd);
    free(fd);
}

static void close_later(void *loop, int fd)
{
    int *boxed = cal_alloc(1, sizeof fd);
    *boxed = fd;
    cal_in_background(loop, close_descriptor, boxed);
}

/* Runs before the loop sleeps, and acts on whatever the last events have changed. */
static void catch_up(uv_prepare_t *handle)
{
    cal_service *service = handle->data;
    CAL_EACH (each, service->lanes, CAL_LANE_COUNT) {
        cal_ticket *ticket;
        while (has_room(service, each) && (ticket = next_in_turn(each))) {
            TAILQ_REMOVE(&each->queued, ticket, link);
            handle_call(service, ticket, true);
        }
    }
    json_auto_t *ended = cal_scheduler_update(service->scheduler);
    release_waiters(service, ended);
    if (cal_files_sweep(service->api.store, close_later, &service->loop))
        cal_pool_release_deleted(service->pool);
}

static void do_chores(uv_timer_t *timer)
{
    cal_service *service = timer->data;
    bool thorough = uv_now(&service->loop) >= service->next_thorough_ms;
    if (thorough)
        service->next_thorough_ms = uv_now(&service->loop) + THOROUGH_EVERY_MS;
    cal_housekeeping_run(service->api.store, service->config, thorough);
    cal_mender_resume(&service->mender);
}

static void refuse(cal_ticket *ticket, const cal_error *err)
{
    cal_reply_problem(&ticket->call.reply, err);
    cal_mailbox_post(ticket->return_to, ticket);
}

/* A change that has begun is finished, so that sending it again finds it done. */
static void drop_abandoned(lane *self)
{
    static const cal_error gone = {CAL_MALFORMED, "client_gone",
                                   "the client hung up, so its request was dropped"};
    for (cal_ticket *ticket = TAILQ_FIRST(&self->running), *next; ticket; ticket = next) {
        next = TAILQ_NEXT(ticket, link);
        if (ticket->client != CAL_CLIENT_GONE || !only_reads(&ticket->call))
            continue;
        cal_work_cancel(ticket->work);
        TAILQ_REMOVE(&self->running, ticket, link);
        self->running_count--;
        refuse(ticket, &gone);
    }
    for (cal_ticket *ticket = TAILQ_FIRST(&self->queued), *next; ticket; ticket = next) {
        next = TAILQ_NEXT(ticket, link);
        if (ticket->client != CAL_CLIENT_GONE)
            continue;
        TAILQ_REMOVE(&self->queued, ticket, link);
        refuse(ticket, &gone);
    }
}

static void close_lane(lane *self)
{
    static const cal_error stopping = {CAL_BUSY, "shutting_down",
                                       "the daemon is shutting down; send this again later"};
    for (cal_ticket *ticket = TAILQ_FIRST(&self->running); ticket;
         ticket = TAILQ_NEXT(ticket, link))
        cal_work_cancel(ticket->work);
    TAILQ_CONCAT(&self->queued, &self->running, link);
    for (cal_ticket *ticket; (ticket = TAILQ_FIRST(&self->queued));) {
        TAILQ_REMOVE(&self->queued, ticket, link);
        refuse(ticket, &stopping);
    }
}

static void close_everything(cal_service *service)
{
    service->api.draining = true;
    json_decref(cal_scheduler_update(service->scheduler)); /* a job may have ended just now */
    release_waiters(service, NULL);
    CAL_EACH (each, service->lanes, CAL_LANE_COUNT)
        close_lane(each);
    cal_scheduler_close(service->scheduler);
    cal_mender_stop(&service->mender);
    cal_pool_close(service->pool);
    cal_mailbox_close(&service->inbox);
    uv_close((uv_handle_t *)&service->before_sleep, NULL);
    uv_close((uv_handle_t *)&service->wait_timer, NULL);
    uv_close((uv_handle_t *)&service->chore_timer, NULL);
}

static void read_letter(void *user, void *letter)
{
    cal_service *service = user;
    if (letter == &service->stop_letter)
        close_everything(service);
    else if (letter == &service->drain_letter)
        service->api.draining = true;
    else if (letter != &service->review_letter)
        handle_call(service, letter, false);
    else
        CAL_EACH (each, service->lanes, CAL_LANE_COUNT)
            drop_abandoned(each);
}

static void run_thread(void *loop)
{
    uv_run(loop, UV_RUN_DEFAULT);
}

static void open_handles(cal_service *service)
{
    uv_loop_t *loop = &service->loop;
    service->pool = cal_pool_create(loop, service->config, &service->api);
    service->scheduler = cal_scheduler_create(loop, service->config, &service->api, service->pool);
    service->mender = (cal_mender){.api = &service->api, .pool = service->pool};
    cal_mailbox_open(&service->inbox, loop, read_letter, service);
    uv_prepare_init(loop, &service->before_sleep);
    uv_timer_init(loop, &service->wait_timer);
    uv_timer_init(loop, &service->chore_timer);
    service->before_sleep.data = service->chore_timer.data = service;
    uv_prepare_start(&service->before_sleep, catch_up);
    uv_timer_start(&service->chore_timer, do_chores, 0,
                   cal_housekeeping_interval_ms(service->config));
}

cal_status cal_service_start(const cal_config *config, cal_store *store, cal_metrics *metrics,
                             cal_service **out, cal_error *err)
{
    /* On a full disk this fails, and the states are put right as the jobs run. */
    cal_store_begin(store, CAL_RELAXED);
    cal_queue_reset_states(store);
    cal_store_end(store, CAL_OK, err);

    CAL_AUTO cal_service *service = cal_alloc(1, sizeof *service);
    int code = uv_loop_init(&service->loop);
    if (code != 0)
        return cal_fail(err, CAL_IO, "io_error", "cannot make a loop: %s", uv_strerror(code));
    service->config = config;
    service->api = (cal_api){.store = store,
                             .metrics = metrics,
                             .max_queue = config->max_queue,
                             .checkpoint_seconds = config->checkpoint_seconds,
                             .progress = json_object(),
                             .ended = json_object()};
    TAILQ_INIT(&service->waiters);
    CAL_EACH (each, service->lanes, CAL_LANE_COUNT) {
        TAILQ_INIT(&each->running);
        TAILQ_INIT(&each->queued);
    }
    open_handles(service);
    code = uv_thread_create(&service->thread, run_thread, &service->loop);
    if (code != 0)
        return cal_fail(err, CAL_IO, "io_error", "cannot start a thread: %s", uv_strerror(code));
    *out = CAL_TAKE(service);
    return CAL_OK;
}

void cal_service_submit(cal_service *service, cal_ticket *ticket)
{
    cal_mailbox_post(&service->inbox, ticket);
}

void cal_service_review(cal_service *service)
{
    cal_mailbox_post(&service->inbox, &service->review_letter);
}

void cal_service_drain(cal_service *service)
{
    cal_mailbox_post(&service->inbox, &service->drain_letter);
}

void cal_service_stop(cal_service *service)
{
    cal_mailbox_post(&service->inbox, &service->stop_letter);
    uv_thread_join(&service->thread);
    uv_loop_close(&service->loop);
    cal_scheduler_free(service->scheduler);
    cal_pool_free(service->pool);
    json_decref(service->api.progress);
    json_decref(service->api.ended);
    free(service);
}
