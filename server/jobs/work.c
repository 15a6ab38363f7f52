/* A task's files: verifying its inputs, sealing its outputs, and adopting its products. */
#include "server/jobs/work.h"

#include "api/records/resource.h"
#include "engine/base/text.h"
#include "server/background.h"
#include "server/jobs/frames.h"
#include "server/log.h"
#include "storage/kept_files.h"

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
    cal_pool_retire_workers(pool);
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
void cal_work_conclude(cal_work *work)
{
    const cal_store *store = work->pool->api->store;
    if (work->cancelled)
        free(CAL_TAKE(work->kept_prefix));
    else
        cal_verification_add(&work->verification, store, files_of(work, "reads"));
    if (!work->cancelled && work->replayed)
        cal_verification_add(&work->verification, store, files_of(work, "may_replay"));
    uv_queue_work(work->pool->loop, &work->hashing, seal_outputs, report_outcome);
}

/* A task that filled the disk runs once more if products, its own or others', may be the cause. */
bool cal_work_take_result(cal_work *work, json_t *frame)
{
    cal_frame_outcome(frame, work->scratch, &work->outcome);
    if (work->outcome.error.status == CAL_NO_SPACE && !work->met_full_disk &&
        (cal_kept_files_trim(folder_of(work->pool), 0) || work->kept_prefix)) {
        work->met_full_disk = true;
        free(work->outcome.outputs);
        work->outcome = (cal_outcome){.task = work->order.task};
        return false;
    }
    work->last_frame = json_incref(frame);
    return true;
}

/* A task gets at most a quarter of the disk's room, since its own results come first. */
void cal_work_offer_keeping(const cal_work *work)
{
    if (!work->kept_prefix)
        return;
    int64_t spare_bytes =
        (int64_t)cal_disk_free_bytes(folder_of(work->pool)) - CAL_NEARLY_FULL_BYTES;
    int64_t room_bytes =
        work->met_full_disk ? 0 : CAL_MIN(work->pool->config->max_kept_bytes, spare_bytes / 4);
    json_object_set_new(
        work->order.task, "kept",
        json_pack("{s:s, s:I}", "prefix", work->kept_prefix, "room_bytes", (json_int_t)room_bytes));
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
        cal_pool_attempt(work);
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
        cal_pool_attempt(work);
    return work;
}
