/* The workers, and which task each one runs. */
#include "api/records/resource.h"
#include "engine/base/context.h"
#include "engine/base/text.h"
#include "server/jobs/child.h"
#include "server/jobs/frames.h"
#include "server/jobs/work.h"
#include "server/log.h"

enum { CROWDED_TICK_MS = 5, BUSY_TICK_MS = 25, IDLE_TICK_MS = 1000 };

typedef struct worker {
    LIST_ENTRY(worker) link;
    cal_pool *pool;
    cal_child *child;
    cal_work *work;       /* NULL while idle */
    char *model;          /* the prepared file of its last fit, or NULL */
    uint64_t since_ms;    /* when it last became busy or idle */
    int64_t memory_bytes; /* at the last tick */
    int tasks;            /* that it has been given */
    bool retired;   /* it may have kept a file that proved damaged, so it gets no more tasks */
    bool unchecked; /* stored files have been deleted since its mappings were looked at */
} worker;

static const cal_error not_needed = {CAL_BUSY, "cancelled", "the worker is no longer needed"};
static const cal_error crowded_out = {CAL_BUSY, "crowded_out", "older tasks need the memory"};

static void conclude(cal_work *work)
{
    work->worker = NULL;
    if (work->is_listed)
        TAILQ_REMOVE(&work->pool->works, work, link);
    work->is_listed = false;
    cal_work_conclude(work);
}

void cal_pool_retire_workers(cal_pool *pool)
{
    for (worker *each = LIST_FIRST(&pool->workers); each; each = LIST_NEXT(each, link))
        each->retired = true;
}

/* Workers on one machine report the same, so only a change is logged. */
static void note_sandbox(cal_pool *pool, json_t *missing)
{
    pool->api->metrics->sandbox_failures += json_object_size(missing) > 0;
    if (json_object_size(missing) && !json_equal(missing, pool->sandbox_missing))
        cal_log(CAL_WARNING, "sandbox_incomplete", "{s:O}", "missing", missing);
    json_decref(pool->sandbox_missing);
    pool->sandbox_missing = json_incref(missing);
}

static void frame_received(void *user, json_t *frame)
{
    worker *self = user;
    cal_work *work = self->work;
    json_auto_t *progress = cal_frame_progress(frame);
    json_t *missing = json_object_get(frame, "sandbox_missing");
    if (missing) {
        note_sandbox(self->pool, missing);
    } else if (!work) {
        cal_child_kill(self->child, &not_needed);
    } else if (progress) {
        work->replayed |=
            cal_equal(cal_json_string_at(progress, "stage"), CAL_STAGE_LOADING_SAMPLES);
        if (work->order.on_progress)
            work->order.on_progress(work->order.user, progress);
    } else {
        self->work = NULL;
        self->since_ms = uv_now(self->pool->loop);
        if (cal_work_take_result(work, frame))
            conclude(work);
        else
            cal_pool_attempt(work);
    }
}

/* Sets the work's error if it is not to be tried again. */
static void judge_death(cal_work *work, int64_t status, int signal)
{
    CAL_AUTO char *cause = cal_death_cause(status, signal);
    work->pool->api->metrics->worker_deaths++;
    cal_log(CAL_WARNING, "worker_died", "{s:s, s:s, s:s}",
            work->order.is_job ? "job_id" : "request_id", work->order.owner, "task", kind_of(work),
            "cause", cause);
    cal_faults_add_death(&work->faults, work->pool->config, kind_of(work), status, signal,
                         &work->outcome.error);
    work->needs_new_worker = true;
}

static void wait_for_memory(cal_work *work)
{
    cal_log(CAL_INFO, "waiting_for_memory", "{s:s}", work->order.is_job ? "job_id" : "request_id",
            work->order.owner);
    json_auto_t *progress =
        json_pack("{s:i, s:i, s:s}", "done", 0, "total", 0, "stage", "waiting for memory");
    if (work->order.on_progress)
        work->order.on_progress(work->order.user, progress);
}

static void worker_exited(void *user, int64_t status, int signal, const cal_error *reason)
{
    worker *self = user;
    cal_work *work = self->work;
    bool had_other_tasks = self->tasks > 1;
    self->pool->api->metrics->workers--;
    LIST_REMOVE(self, link);
    free(self->model);
    free(self);
    if (!work)
        return;
    work->worker = NULL;
    const char *code = reason ? reason->code : NULL;
    if (work->cancelled) {
        work->outcome.error = not_needed;
    } else if (cal_equal(code, crowded_out.code)) {
        wait_for_memory(work);
        return;
    } else if (cal_equal(code, "memory_limit") && had_other_tasks) {
        work->needs_new_worker = true; /* some of that memory may have been theirs */
    } else if (reason) {
        work->outcome.error = *reason;
    } else {
        judge_death(work, status, signal);
    }
    if (work->outcome.error.status == CAL_OK)
        cal_pool_attempt(work);
    else
        conclude(work);
}

static int64_t memory_in_use(const cal_pool *pool)
{
    int64_t total_bytes = 0;
    for (worker *each = LIST_FIRST(&pool->workers); each; each = LIST_NEXT(each, link))
        total_bytes += cal_child_is_killed(each->child) ? 0 : each->memory_bytes;
    return total_bytes;
}

/* The worker to end when all of them together use too much memory: the largest idle one, or else
 * the largest busy one, unless that has the oldest task. NULL if there is none, or no need. */
static worker *find_excess(const cal_pool *pool)
{
    worker *chosen = NULL;
    for (worker *each = LIST_FIRST(&pool->workers); each; each = LIST_NEXT(each, link)) {
        if (cal_child_is_killed(each->child) ||
            (each->work && each->work == TAILQ_FIRST(&pool->works)))
            continue;
        if (!chosen || (!each->work == !chosen->work ? each->memory_bytes > chosen->memory_bytes
                                                     : !each->work))
            chosen = each;
    }
    return memory_in_use(pool) > pool->config->total_memory_bytes ? chosen : NULL;
}

static void review_idle(worker *self, double seconds)
{
    CAL_AUTO char *files = cal_format("%s/files/", folder_of(self->pool));
    if (self->retired || seconds > self->pool->config->warm_seconds ||
        (self->unchecked && cal_child_maps_deleted_file(self->child, files)))
        cal_child_kill(self->child, &not_needed);
    self->unchecked = false;
}

static void tick(uv_timer_t *timer)
{
    cal_pool *pool = timer->data;
    for (worker *each = LIST_FIRST(&pool->workers); each; each = LIST_NEXT(each, link)) {
        double seconds = (double)(uv_now(pool->loop) - each->since_ms) / 1000;
        each->memory_bytes = cal_child_memory_bytes(each->child);
        cal_error err;
        if (!each->work)
            review_idle(each, seconds);
        else if (cal_faults_check_limits(pool->config, kind_of(each->work),
                                         each->work->order.is_job, seconds, each->memory_bytes,
                                         &err) != CAL_OK)
            cal_child_kill(each->child, &err);
    }
    for (worker *excess; (excess = find_excess(pool));)
        cal_child_kill(excess->child, &crowded_out);
    cal_work *oldest = TAILQ_FIRST(&pool->works);
    if (oldest && !oldest->worker)
        cal_pool_attempt(oldest);
    /* Several workers that grow at once soon pass what the machine has beyond the limit. */
    bool crowded = pool->api->metrics->workers > 1 &&
                   4 * memory_in_use(pool) > pool->config->total_memory_bytes;
    if (oldest || !LIST_EMPTY(&pool->workers))
        uv_timer_start(timer, tick,
                       !oldest   ? IDLE_TICK_MS
                       : crowded ? CROWDED_TICK_MS
                                 : BUSY_TICK_MS,
                       0);
}

void cal_pool_release_deleted(cal_pool *pool)
{
    for (worker *each = LIST_FIRST(&pool->workers); each; each = LIST_NEXT(each, link)) {
        each->unchecked = true;
        if (!each->work)
            review_idle(each, 0);
    }
}

/* Only a fit leaves its model loaded. */
static const char *model_of(const json_t *task)
{
    return cal_equal(cal_json_string_at(task, "kind"), "fit") ? cal_json_string_at(task, "prepared")
                                                              : NULL;
}

/* The idle worker that has this model loaded, or else the one whose model is least likely to be
 * wanted again. A worker that holds much for its own model is left out, or the task would have that
 * much less. */
static worker *find_idle(const cal_pool *pool, const char *model)
{
    worker *best = NULL;
    for (worker *each = LIST_FIRST(&pool->workers); each; each = LIST_NEXT(each, link)) {
        if (each->work || each->retired || cal_child_is_killed(each->child))
            continue;
        if (cal_equal(each->model, model))
            return each;
        if (!model && each->model &&
            cal_child_memory_bytes(each->child) > pool->config->worker_memory_bytes / 8)
            continue;
        if (!best || (best->model && (!each->model || each->since_ms < best->since_ms)))
            best = each;
    }
    return best;
}

static worker *spawn_worker(cal_pool *pool, cal_error *err)
{
    CAL_AUTO worker *self = cal_alloc(1, sizeof *self);
    self->pool = pool;
    cal_child_events events = {frame_received, worker_exited, self};
    if (cal_child_spawn(pool->loop, pool->config, folder_of(pool), events, &self->child, err) !=
        CAL_OK)
        return NULL;
    LIST_INSERT_HEAD(&pool->workers, self, link);
    pool->api->metrics->workers++;
    pool->api->metrics->workers_started++;
    return CAL_TAKE(self);
}

static void send_order(const cal_work *work)
{
    const cal_config *config = work->pool->config;
    cal_work_offer_keeping(work);
    json_auto_t *frame = json_pack(
        "{s:O, s:s, s:I, s:{s:I, s:I, s:I, s:I}}", "task", work->order.task, "scratch",
        work->scratch, "threads", (json_int_t)config->workers, "limits", "expanded_bytes",
        (json_int_t)config->max_expanded_bytes, "image_pixels",
        (json_int_t)config->max_image_pixels, "protobuf_depth",
        (json_int_t)config->max_protobuf_depth, "json_depth", (json_int_t)config->max_json_depth);
    cal_child_send(work->worker->child, frame);
    cal_log(CAL_DEBUG, "task_started", "{s:s, s:s, s:i}",
            work->order.is_job ? "job_id" : "request_id", work->order.owner, "task", kind_of(work),
            "pid", cal_child_pid(work->worker->child));
}

void cal_pool_attempt(cal_work *work)
{
    cal_pool *pool = work->pool;
    const char *model = model_of(work->order.task);
    worker *chosen = work->needs_new_worker ? NULL : find_idle(pool, model);
    if (!chosen)
        chosen = spawn_worker(pool, &work->outcome.error);
    if (!chosen) {
        conclude(work);
        return;
    }
    if (!work->is_listed)
        TAILQ_INSERT_TAIL(&pool->works, work, link);
    work->is_listed = true;
    if (model) {
        free(chosen->model);
        chosen->model = cal_strdup(model);
    }
    chosen->work = work;
    chosen->tasks++;
    chosen->since_ms = uv_now(pool->loop);
    work->worker = chosen;
    send_order(work);
    if (!uv_is_active((uv_handle_t *)&pool->timer) ||
        uv_timer_get_due_in(&pool->timer) > BUSY_TICK_MS)
        uv_timer_start(&pool->timer, tick, BUSY_TICK_MS, 0);
}

void cal_work_cancel(cal_work *work)
{
    work->cancelled = true;
    if (work->worker)
        cal_child_kill(work->worker->child, &not_needed);
    else if (work->is_listed)
        conclude(work);
}

cal_pool *cal_pool_create(uv_loop_t *loop, const cal_config *config, cal_api *api)
{
    cal_pool *pool = cal_alloc(1, sizeof *pool);
    *pool = (cal_pool){.loop = loop, .config = config, .api = api, .timer.data = pool};
    TAILQ_INIT(&pool->works);
    uv_timer_init(loop, &pool->timer);
    return pool;
}

void cal_pool_close(cal_pool *pool)
{
    uv_close((uv_handle_t *)&pool->timer, NULL);
    for (worker *each = LIST_FIRST(&pool->workers); each; each = LIST_NEXT(each, link))
        cal_child_kill(each->child, &not_needed);
}

void cal_pool_free(cal_pool *pool)
{
    json_decref(pool->sandbox_missing);
    free(pool);
}
