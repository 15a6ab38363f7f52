/* `calibd fit`: turns one shard of data into a statistics export, with no daemon. The engine runs
 * in a workspace's process, so that a model that crashes it still leaves a message and no files. */
#include "engine/base/file.h"
#include "engine/base/json.h"
#include "engine/data/feed/feed.h"
#include "engine/tasks/task.h"
#include "server/cli/arguments.h"
#include "server/cli/data_upload.h"
#include "server/cli/interrupt.h"
#include "server/cli/output.h"
#include "server/cli/terminal.h"
#include "server/cli/workspace.h"
#include "server/commands.h"
#include "server/quota.h"

#include <sys/stat.h>

enum { MOST_THREADS = 1024 };

static const char help[] =
    "Usage: calibd fit MODEL DATA... -o OUT.stats [OPTIONS]\n"
    "\n"
    "Runs MODEL on all of DATA and writes the statistics, which\n"
    "POST /v1/calibrations/ID/statistics merges into a calibration of the same model.\n"
    "\n"
    "  -o, --output FILE     where to write the statistics\n"
    "      --fit JSON|@FILE  how to read the data: batch_size, preprocess, ...\n"
    "      --file-name NAME  which .onnx file of a folder or archive\n"
    "      --threads N       how many batches run at once (default: one for each core)\n";

typedef struct {
    cal_arguments arguments;
    const char *output, *file_name;
    int threads;
    json_t *options;
    cal_model_source source;
    cal_remote_model model;
    cal_data_files data;

    /* In the workspace's process only. */
    const char *folder;
    cal_task_cache cache;
} fit_run;

static void fit_run_clear(fit_run *run)
{
    cal_data_files_clear(&run->data);
    cal_remote_model_clear(&run->model);
    cal_model_source_clear(&run->source);
    json_decref(run->options);
}

static void on_progress(void *user, const char *stage, size_t done, size_t total)
{
    (void)user;
    cal_show_progress(stage, done, total);
}

static cal_status run_task(fit_run *run, const json_t *input, json_t *result, cal_error *err)
{
    CAL_AUTO char *scratch = cal_format("%s/%s", run->folder, cal_json_string_at(input, "kind"));
    if (mkdir(scratch, 0700) != 0)
        return cal_fail_errno(err, "cannot create '%s'", scratch);
    cal_task task = {.input = input,
                     .result = result,
                     .cache = &run->cache,
                     .context = {.scratch = scratch,
                                 .threads = run->threads,
                                 .limits = CAL_DEFAULT_LIMITS,
                                 .on_progress = on_progress}};
    return cal_task_run(&task, err);
}

static const char *file_of(const json_t *result, const char *role)
{
    return cal_json_string_at(json_object_get(result, "files"), role);
}

/* Adds `model` and `prepared` to the fit task's input. */
static cal_status prepare(fit_run *run, json_t *fit_input, cal_error *err)
{
    CAL_AUTO char *path = cal_format("%s/model-upload", run->folder);
    CAL_TRY(cal_upload_stream_save(run->model.files.upload, path, err));
    json_auto_t *input = json_pack("{s:s, s:s, s:s?}", "kind", "model", "path", path, "file_name",
                                   run->model.files.file_name);
    json_auto_t *result = json_object();
    CAL_TRY(run_task(run, input, result, err));
    if (!file_of(result, "prepared"))
        return cal_error_from_json(json_object_get(result, "refusal"), err);
    run->model.document = json_incref(json_object_get(result, "info"));
    json_object_set(fit_input, "model", input);
    json_object_set_new(fit_input, "prepared", json_string(file_of(result, "prepared")));
    return CAL_OK;
}

/* A fit's own statistics file is already in the form that a daemon merges. */
static cal_status observe(const char *folder, void *user, json_t *result, cal_error *err)
{
    fit_run *run = user;
    run->folder = folder;
    CAL_AUTO char *path = cal_format("%s/data-upload", run->folder);
    json_auto_t *input = json_pack("{s:s, s:b, s:s, s:O}", "kind", "fit", "verify", true, "dataset",
                                   path, "options", run->options);
    CAL_TRY(prepare(run, input, err));
    cal_data_reader reader = {.model = &run->model, .options = run->options};
    CAL_TRY(cal_data_save(folder, &run->data, &reader, path, err));
    CAL_TRY(cal_data_account(&run->data, err));
    return run_task(run, input, result, err);
}

static cal_status read_threads(const char *text, int *out, cal_error *err)
{
    char *end = NULL;
    long count = text ? strtol(text, &end, 10) : (long)cal_quota_of_process().cores;
    if (text && (*end || count < 1 || count > MOST_THREADS))
        return cal_fail(err, CAL_INVALID, "usage", "--threads must be from 1 to %d, not '%s'",
                        MOST_THREADS, text);
    *out = (int)count;
    return CAL_OK;
}

static cal_status read_command_line(fit_run *run, int argc, char **argv, cal_error *err)
{
    const char *options = NULL;
    const char *threads = NULL;
    const cal_flag flags[] = {
        {"output", .value = &run->output},
        {"fit", .value = &options},
        {"file-name", .value = &run->file_name},
        {"threads", .value = &threads},
    };
    CAL_TRY(cal_arguments_parse(argc, argv, flags, CAL_COUNT(flags), &run->arguments, err));
    if (run->arguments.wants_help)
        return CAL_OK;
    if (run->arguments.path_count < 2)
        return cal_fail(err, CAL_INVALID, "usage", "DATA is missing; see `calibd fit --help`");
    CAL_TRY(read_threads(threads, &run->threads, err));
    CAL_TRY(cal_json_argument("--fit", options, &run->options, err));
    if (json_object_get(run->options, "max_drift") || json_object_get(run->options, "dataset"))
        return cal_fail(err, CAL_INVALID, "usage",
                        "`max_drift` and `dataset` need a daemon; leave them out of --fit");
    return cal_fit_options_check(run->options, err);
}

static cal_status save(const json_t *outcome, const char *path, cal_error *err)
{
    CAL_SCOPED(cal_mapping) export = {0};
    CAL_SCOPED(cal_output_file) output = {0};
    CAL_TRY(cal_mapping_open(file_of(outcome, "statistics"), &export, err));
    CAL_TRY(cal_output_file_open(path, &output, err));
    CAL_TRY(cal_file_write(output.draft_path, export.bytes, export.size_bytes, err));
    CAL_TRY(cal_output_file_publish(&output, err));

    const json_t *fit = json_object_get(outcome, "fit");
    cal_print_line(stdout, "Wrote %s: %lld samples in %lld batches", path,
                   json_integer_value(json_object_get(fit, "samples")),
                   json_integer_value(json_object_get(fit, "batches")));
    cal_print_warnings(json_object_get(fit, "warnings"));
    return CAL_OK;
}

static cal_status fit_shard(int argc, char **argv, cal_error *err)
{
    CAL_SCOPED(fit_run) run = {0};
    const cal_arguments *given = &run.arguments;
    CAL_TRY(read_command_line(&run, argc, argv, err));
    if (given->wants_help) {
        fputs(help, stdout);
        return CAL_OK;
    }
    CAL_TRY(cal_data_files_find(given->paths + 1, given->path_count - 1, &run.data, err));
    CAL_TRY(cal_model_source_open(given->paths[0], run.file_name, false, &run.source, err));
    CAL_TRY(cal_model_streams_find(&run.source, run.file_name, &run.model.files, err));
    CAL_TRY(cal_output_check(run.output, err));

    cal_interrupt_catch();
    CAL_OWNED(cal_workspace) workspace = NULL;
    json_auto_t *outcome = NULL;
    CAL_TRY(
        cal_workspace_call(observe, &run, "run the model on this data", &workspace, &outcome, err));
    return save(outcome, run.output, err);
}

int cal_fit_command(int argc, char **argv)
{
    cal_error err = {0};
    return fit_shard(argc, argv, &err) == CAL_OK ? EXIT_SUCCESS : cal_print_failure(&err);
}
