#include "server/jobs/pool.h"

#include "api/records/resource.h"
#include "engine/base/context.h"
#include "engine/base/text.h"
#include "server/background.h"
#include "server/jobs/child.h"
#include "server/jobs/faults.h"
#include "server/jobs/frames.h"
#include "server/log.h"
#include "storage/damage.h"
#include "storage/kept_files.h"

#include <sys/queue.h>

enum { CROWDED_TICK_MS = 5, BUSY_TICK_MS = 25, IDLE_TICK_MS = 1000 };

typedef struct worker {
    LIST_ENTRY(worker) link;
    cal_pool *pool;
    cal_child *child;
    cal_work *work;       /* NULL while idle */
    char *model;          /* the prepared file of its last job, or NULL */
    uint64_t since_ms;    /* when it last became busy or idle */
    int64_t memory_bytes; /* at the last tick */
    int tasks;            /* that it has been given */
    bool retired;   /* it may have kept a file that proved damaged, so it gets no more tasks */
    bool unchecked; /* stored files have been deleted since its mappings were looked at */
} worker;

struct cal_pool {
    uv_loop_t *loop;
    const cal_config *config;
    cal_api *api;
    uv_timer_t timer;
    LIST_HEAD(, worker) workers;
    TAILQ_HEAD(, cal_work) works; /* those that have had a worker and are not over, oldest first */
    json_t *sandbox_missing;      /* as the newest worker reported it */
};

struct cal_work {
    TAILQ_ENTRY(cal_work) link;
    cal_pool *pool;
    cal_order order;
    char *scratch;
    char *kept_prefix; /* NULL unless the task may keep products */
    worker *worker;    /* NULL while it waits for memory, and once the task is over */
    cal_faults faults;
    bool is_listed, needs_new_worker, cancelled, replayed;
    bool met_full_disk, kept_any;
    cal_verification verification;
    json_t *last_frame;
    cal_outcome outcome;
    uv_work_t hashing; /* of its inputs before the task, and of its outputs too afterwards */
};

static const cal_error not_needed = {CAL_BUSY, "cancelled", "the worker is no longer needed"};
static const cal_error crowded_out = {CAL_BUSY, "crowded_out", "older tasks need the memory"};

static json_t *files_of(const cal_work *work, const char *list)
{
    return json_object_get(work->order.task, list);
}

static void borrow_files(const cal_work *work, int change)
{
    cal_files_borrow(work->pool->api->store, files_of(work, "reads"), change);
    cal_files_borrow(work->pool->api->store, files_of(work, "may_replay"), change);
}

static void verify_inputs(uv_work_t *hashing)
{
    cal_work *work = hashing->data;
    cal_verification_run(&work->verification, &work->outcome.error);
}

static void record_verification(cal_work *work)
{
    cal_pool *pool = work->pool;
    bool found_damage = work->verification.found_damage;
    json_auto_t *damaged = cal_verification_record(&work->verification, pool->api->store);
    if (!found_damage)
        return;
    work->outcome.found_damage = true;
    pool->api->metrics->damage_found++;
    cal_log(CAL_ERROR, "damaged_files", "{s:s, s:O}", work->order.is_job ? "job_id" : "request_id",
            work->order.owner, "paths", damaged);
    for (worker *each = LIST_FIRST(&pool->workers); each; each = LIST_NEXT(each, link))
        each->retired = true;
}

static cal_status seal_all(cal_outcome *outcome, cal_error *err)
{
    CAL_EACH (output, outcome->outputs, outcome->output_count)
        CAL_TRY(cal_file_hash(&output->file, !cal_equal(output->role, "body"), err));
    CAL_EACH (output, outcome->outputs, outcome->output_count)
        if (!cal_equal(output->role, "body"))
            CAL_TRY(cal_file_sync(&output->file, err));
    return CAL_OK;
}

static const char *folder_of(const cal_pool *pool)
{
    return cal_store_folder(pool->api->store);
}

static const char *calibration_of(const cal_work *work)
{
    return cal_id_of(json_object_get(work->order.task, "calibration"));
}

static void seal_outputs(uv_work_t *hashing)
{
    cal_work *work = hashing->data;
    cal_outcome *outcome = &work->outcome;
    bool verified = cal_verification_run(&work->verification, &outcome->error) == CAL_OK;
    /* Products count only if they are known to come from sound files. */
    work->kept_any = work->kept_prefix && verified && !work->verification.found_damage &&
                     cal_kept_files_adopt(work->scratch, work->kept_prefix);
    if (work->kept_any)
        cal_kept_files_trim(folder_of(work->pool), work->pool->config->max_kept_bytes);
    bool failed = outcome->error.status != CAL_OK;
    /* Of a failed task's files, only the report is kept. */
    if (failed) {
        const cal_file *report = cal_outcome_file(outcome, "report");
        outcome->output_count = report != NULL;
        if (report)
            outcome->outputs[0] = (cal_output){"report", *report};
    }
    cal_error ignored;
    if (seal_all(outcome, failed ? &ignored : &outcome->error) != CAL_OK)
        outcome->output_count = 0;
}

static void report_outcome(uv_work_t *hashing, int status)
{
    (void)status;
    cal_work *work = hashing->data;
    record_verification(work);
    if (!work->cancelled)
        work->order.on_done(work->order.user, &work->outcome);
    if (work->kept_any) /* the calibration may have changed or gone meanwhile */
        cal_kept_files_forget(work->pool->api->store, calibration_of(work));
    borrow_files(work, -1);
    cal_remove_in_background(work->pool->loop, work->scratch);
    json_decref(work->order.task);
    json_decref(work->last_frame);
    free(work->outcome.outputs);
    free(work->scratch);
    free(work->kept_prefix);
    free(work);
}

/* The inputs are looked at again, since they may have changed while the task ran. */
static void conclude(cal_work *work)
{
    const cal_store *store = work->pool->api->store;
    work->worker = NULL;
    if (work->is_listed)
        TAILQ_REMOVE(&work->pool->works, work, link);
    work->is_listed = false;
    if (work->cancelled)
        free(CAL_TAKE(work->kept_prefix));
    else
        cal_verification_add(&work->verification, store, files_of(work, "reads"));
    if (!work->cancelled && work->replayed)
        cal_verification_add(&work->verification, store, files_of(work, "may_replay"));
    uv_queue_work(work->pool->loop, &work->hashing, seal_outputs, report_outcome);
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

static void attempt(cal_work *work);

static const char *kind_of(const cal_work *work)
{
    return cal_json_string_at(work->order.task, "kind");
}

/* A task that filled the disk runs once more if products, its own or others', may be the cause. */
static void task_ended(cal_work *work, json_t *frame)
{
    cal_frame_outcome(frame, work->scratch, &work->outcome);
    if (work->outcome.error.status == CAL_NO_SPACE && !work->met_full_disk &&
        (cal_kept_files_trim(folder_of(work->pool), 0) || work->kept_prefix)) {
        work->met_full_disk = true;
        free(work->outcome.outputs);
        work->outcome = (cal_outcome){.task = work->order.task};
        attempt(work);
        return;
    }
    work->last_frame = json_incref(frame);
    conclude(work);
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
        task_ended(work, frame);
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
        attempt(work);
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
        attempt(oldest);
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

/* Tells a task where its calibration's products are, and how much it may add. A task gets at most a
 * quarter of the disk's room for them, since its own results come first. */
static void offer_keeping(const cal_work *work)
{
    int64_t spare_bytes =
        (int64_t)cal_disk_free_bytes(folder_of(work->pool)) - CAL_NEARLY_FULL_BYTES;
    int64_t room_bytes =
        work->met_full_disk ? 0 : CAL_MIN(work->pool->config->max_kept_bytes, spare_bytes / 4);
    json_object_set_new(
        work->order.task, "kept",
        json_pack("{s:s, s:I}", "prefix", work->kept_prefix, "room_bytes", (json_int_t)room_bytes));
}

static void send_order(const cal_work *work)
{
    const cal_config *config = work->pool->config;
    if (work->kept_prefix)
        offer_keeping(work);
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

static void attempt(cal_work *work)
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

static bool needs_worker(const cal_work *work)
{
    return !cal_equal(kind_of(work), "verify");
}

static void inputs_verified(uv_work_t *hashing, int status)
{
    cal_work *work = hashing->data;
    record_verification(work);
    if (work->cancelled || work->outcome.found_damage || work->outcome.error.status != CAL_OK ||
        !needs_worker(work))
        report_outcome(hashing, status);
    else
        attempt(work);
}

cal_work *cal_work_start(cal_pool *pool, cal_order order)
{
    cal_store *store = pool->api->store;
    cal_work *work = cal_alloc(1, sizeof *work);
    *work = (cal_work){
        .pool = pool,
        .order = order,
        .scratch = cal_format("%s/scratch/%s", cal_store_folder(store), cal_id_random("task").text),
        .outcome.task = order.task,
        .hashing.data = work,
    };
    if (pool->config->max_kept_bytes &&
        cal_is_one_of(kind_of(work), CAL_NAMES("quantize", "ranges")))
        work->kept_prefix = cal_kept_files_prefix(
            folder_of(pool), calibration_of(work),
            cal_integer_at(json_object_get(order.task, "calibration"), "revision"));
    borrow_files(work, 1);
    cal_verification_add(&work->verification, store, files_of(work, "reads"));
    if (work->verification.count || !needs_worker(work))
        uv_queue_work(pool->loop, &work->hashing, verify_inputs, inputs_verified);
    else
        attempt(work);
    return work;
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
