/* partial_fit: one observer pass over a data set, added to the calibration's total. */
#include "engine/base/json.h"
#include "engine/base/parallel.h"
#include "engine/observe/padding.h"
#include "engine/observe/pass.h"
#include "engine/prepare/verify.h"
#include "engine/replay/large.h"
#include "engine/replay/samples.h"
#include "engine/runtime/session.h"
#include "engine/tasks/kinds.h"
#include "engine/tasks/totals.h"

#include <malloc.h>

enum { DEFAULT_CHECKPOINT_SECONDS = 30 };

/* What stays in the worker for the next fit of the same model. */
typedef struct {
    cal_prepared *prepared;
    cal_observer *observer; /* made once a feed has been found to suit the model */
    bool large_samples;     /* whether it was made for those */
} warm_model;

typedef struct {
    cal_task *task;
    warm_model *warm;
    cal_feed *feed;
    cal_reference reference;
    bool reference_is_due; /* the original has yet to be run */
    size_t samples;
} fit_job;

static void fit_job_clear(fit_job *job)
{
    cal_feed_free(job->feed);
    cal_reference_clear(&job->reference);
}

static void release_warm_model(void *value)
{
    warm_model *warm = value;
    cal_observer_free(warm->observer);
    cal_prepared_free(warm->prepared);
    free(warm);
}

static cal_status find_warm_model(cal_task *task, warm_model **out, cal_error *err)
{
    const char *path = cal_json_string_at(task->input, "prepared");
    CAL_AUTO char *key = cal_format("observer %d %s", task->context.threads, path);
    *out = cal_task_cache_get(task->cache, key);
    if (*out)
        return CAL_OK;
    cal_task_cache_clear(task->cache);
    cal_prepared *prepared = NULL;
    CAL_TRY(cal_prepared_load(path, &prepared, err));
    *out = cal_alloc(1, sizeof **out);
    (*out)->prepared = prepared;
    cal_task_cache_put(task->cache, key, *out, release_warm_model);
    return CAL_OK;
}

static cal_status open_feed(const cal_task *task, const cal_model *model, cal_feed **out,
                            cal_error *err)
{
    const json_t *options = json_object_get(task->input, "options");
    cal_sample_source source = {.path = cal_json_string_at(task->input, "dataset"),
                                .options = json_is_object(options) ? options : NULL,
                                .fitted = json_object_get(task->input, "repairs") != NULL,
                                .columns = json_object_get(task->input, "columns")};
    return cal_samples_open_feed(&task->context, model, &source, NULL, out, err);
}

static double number_or(const json_t *object, const char *key, double fallback)
{
    const json_t *value = json_object_get(object, key);
    return json_is_number(value) ? json_number_value(value) : fallback;
}

static void show_progress(void *user, size_t samples)
{
    const fit_job *job = user;
    cal_progress(&job->task->context, "observe", samples, job->samples);
}

static cal_status make_observer(const fit_job *job, cal_error *err)
{
    warm_model *warm = job->warm;
    return cal_observer_create(&job->task->context, warm->prepared->model,
                               &warm->prepared->watchlist, &warm->observer, err);
}

static cal_status run_original(fit_job *job, cal_error *err)
{
    const cal_task *task = job->task;
    job->reference_is_due = false;
    CAL_SCOPED(cal_batch) batch = {0};
    CAL_TRY(cal_feed_read(job->feed, 0, &batch, err));
    return cal_reference_run(&task->context, json_object_get(task->input, "model"), &batch.inputs,
                             &job->reference, err);
}

/* Loading a model takes one core, so the two are loaded side by side unless they are large. */
static cal_status load_step(void *user, int thread, size_t index, cal_error *err)
{
    (void)thread;
    return index == 0 ? make_observer(user, err) : run_original(user, err);
}

static cal_status load_models(fit_job *job, cal_error *err)
{
    job->reference_is_due = json_is_true(json_object_get(job->task->input, "verify"));
    if (job->warm->large_samples != job->task->context.large_samples)
        cal_observer_free(CAL_TAKE(job->warm->observer));
    job->warm->large_samples = job->task->context.large_samples;
    if (job->warm->observer)
        return CAL_OK;
    if (job->reference_is_due && cal_model_is_large(job->warm->prepared->model)) {
        CAL_TRY(run_original(job, err));
        malloc_trim(0);
    }
    CAL_TRY(cal_parallel_for(job->task->context.threads, job->reference_is_due ? 2 : 1, load_step,
                             job, err));
    /* Loading leaves freed copies of the weights in the heap. */
    malloc_trim(0);
    return CAL_OK;
}

/* A warm worker loads the original only now, while its other threads go on with the pass. */
static cal_status check_outputs(void *user, const cal_tensors *outputs, cal_error *err)
{
    fit_job *job = user;
    if (job->reference_is_due) {
        CAL_TRY(run_original(job, err));
        malloc_trim(0);
    }
    return cal_reference_check(&job->reference, outputs, err);
}

static cal_status collect(fit_job *job, cal_stats **out, cal_error *err)
{
    const json_t *input = job->task->input;
    const warm_model *warm = job->warm;
    cal_feed *feed = job->feed;
    cal_pass pass = {
        .observer = warm->observer,
        .fingerprint = warm->prepared->fingerprint,
        .feed = feed,
        .batches = CAL_MIN(cal_feed_batch_count(feed), cal_task_batches_left(job->task)),
        .threads = job->task->context.threads,
        .checkpoint = cal_json_string_at(input, "checkpoint"),
        .checkpoint_seconds = number_or(input, "checkpoint_seconds", DEFAULT_CHECKPOINT_SECONDS),
        .user = job,
        .on_progress = show_progress,
        .on_first_batch = check_outputs};
    for (size_t i = 0; i < pass.batches; i++)
        job->samples += cal_feed_batch_samples(feed, i);
    return cal_pass_run(&pass, out, err);
}

static cal_status fit_with(cal_task *task, warm_model *warm, cal_error *err)
{
    CAL_SCOPED(fit_job) job = {.task = task, .warm = warm};
    CAL_TRY(open_feed(task, job.warm->prepared->model, &job.feed, err));
    CAL_TRY(cal_large_adapt_to_feed(&task->context, job.feed, err));
    /* A fit that was once accepted can always be repaired. */
    if (!json_object_get(task->input, "repairs"))
        CAL_TRY(cal_padding_check(warm->prepared->model, job.feed, err));
    CAL_TRY(load_models(&job, err));
    CAL_OWNED(cal_stats) fit = NULL;
    CAL_TRY(collect(&job, &fit, err));
    if (fit->batches)
        CAL_PUSH(fit->shards, fit->shard_count, fit->digest);

    const json_t *options = json_object_get(task->input, "options");
    CAL_TRY(cal_task_add_fit(task, fit, number_or(options, "max_drift", INFINITY), err));
    json_object_set_new(json_object_get(task->result, "fit"), "onnxruntime",
                        json_string(cal_runtime_version()));
    json_object_set_new(json_object_get(task->result, "fit"), "provider",
                        json_string(task->context.provider->name));
    json_array_extend(cal_task_fit_warnings(task), cal_feed_notes(job.feed));
    json_object_set(json_object_get(task->result, "fit"), "files", cal_feed_files(job.feed));
    json_object_set(task->result, "columns", cal_feed_columns(job.feed));
    cal_task_warn_of_limit(task, fit->batches, cal_feed_batch_count(job.feed));
    return CAL_OK;
}

cal_status cal_task_fit(cal_task *task, cal_error *err)
{
    warm_model *warm = NULL;
    CAL_TRY(find_warm_model(task, &warm, err));
    cal_status status = fit_with(task, warm, err);
    if (cal_model_is_large(warm->prepared->model)) {
        cal_task_cache_clear(task->cache);
        malloc_trim(0);
    }
    return status;
}
