/* `calibd evaluate`: has a daemon compare two models on a data set. */
#include "engine/base/json.h"
#include "engine/data/feed/feed.h"
#include "server/cli/arguments.h"
#include "server/cli/data_upload.h"
#include "server/cli/interrupt.h"
#include "server/cli/model_names.h"
#include "server/cli/output.h"
#include "server/cli/terminal.h"
#include "server/commands.h"

#include <math.h>

static const char help[] =
    "Usage: calibd evaluate REFERENCE MODEL DATA... [OPTIONS]\n"
    "\n"
    "Runs both models on all of DATA, and says how far MODEL is from REFERENCE, and how much\n"
    "smaller and faster. They need the same inputs, and may come from any tool. Each is given as\n"
    "to `calibd quantize`. Text and images are prepared by the files beside REFERENCE.\n"
    "\n"
    "      --fit JSON|@FILE    how to read the data: batch_size, preprocess, ...\n"
    "      --metric NAME       top1, cosine, kl, sqnr, ... (default: what suits the outputs)\n"
    "      --output-name NAME  the output to score (default: the first that suits)\n"
    "      --labels NAME       the array or column of true classes; any name for folders of them\n"
    "      --threshold NUMBER  the score above which an entry is a hit\n"
    "      --sensitivity       also rank the layers by the error that each adds\n"
    "      --report FILE       also write the result as JSON\n"
    "      --file-name NAME    which .onnx file of each folder or archive\n" CAL_CONNECTION_HELP;

enum { REFERENCE, CANDIDATE, MODEL_COUNT };

typedef struct {
    cal_arguments arguments;
    const char *report_path, *file_name;
    json_t *body;
    cal_connection connection;
    cal_model_source sources[MODEL_COUNT];
    cal_remote_model models[MODEL_COUNT];
    cal_data_files data;
} command;

static void command_clear(command *self)
{
    cal_data_files_clear(&self->data);
    for (size_t i = 0; i < MODEL_COUNT; i++) {
        cal_remote_model_clear(&self->models[i]);
        cal_model_source_clear(&self->sources[i]);
    }
    cal_connection_clear(&self->connection);
    json_decref(self->body);
}

static cal_status read_threshold(const char *text, json_t *body, cal_error *err)
{
    char *end = NULL;
    double threshold = strtod(text, &end);
    if (end == text || *end || !isfinite(threshold))
        return cal_fail(err, CAL_INVALID, "usage", "--threshold must be a number, not '%s'", text);
    json_object_set_new(body, "threshold", json_real(threshold));
    return CAL_OK;
}

static cal_status read_command_line(command *self, int argc, char **argv, cal_error *err)
{
    const char *fit = NULL, *metric = NULL, *output = NULL, *labels = NULL, *threshold = NULL;
    bool sensitivity = false;
    const cal_flag flags[] = {
        {"fit", .value = &fit},
        {"metric", .value = &metric},
        {"output-name", .value = &output},
        {"labels", .value = &labels},
        {"threshold", .value = &threshold},
        {"sensitivity", .given = &sensitivity},
        {"report", .value = &self->report_path},
        {"file-name", .value = &self->file_name},
        CAL_CONNECTION_FLAGS(self->connection),
    };
    CAL_TRY(cal_arguments_parse(argc, argv, flags, CAL_COUNT(flags), &self->arguments, err));
    if (self->arguments.wants_help)
        return CAL_OK;
    if (self->arguments.path_count <= MODEL_COUNT)
        return cal_fail(err, CAL_INVALID, "usage",
                        "it takes two models and then DATA; see `calibd evaluate --help`");
    CAL_TRY(cal_connection_prepare(&self->connection, err));
    json_auto_t *options = NULL;
    CAL_TRY(cal_json_argument("--fit", fit, &options, err));
    CAL_TRY(cal_fit_options_check(options, err));
    self->body = json_pack("{sO sb so* so* so*}", "fit", options, "sensitivity", sensitivity,
                           "metric", metric ? cal_json_text(metric) : NULL, "output",
                           output ? cal_json_text(output) : NULL, "labels",
                           labels ? cal_json_text(labels) : NULL);
    return threshold ? read_threshold(threshold, self->body, err) : CAL_OK;
}

static cal_status find_files(command *self, cal_error *err)
{
    const cal_arguments *given = &self->arguments;
    CAL_TRY(cal_data_files_find(given->paths + MODEL_COUNT, given->path_count - MODEL_COUNT,
                                &self->data, err));
    /* Each argument is sent in a numbered folder, which would be taken for a class. */
    CAL_EACH (file, self->data.items, self->data.from_several_arguments ? self->data.count : 0)
        if (json_object_get(self->body, "labels") &&
            (!file->named || file->named->contents == CAL_HOLDS_IMAGE ||
             file->named->contents == CAL_HOLDS_SOUND))
            return cal_fail(err, CAL_INVALID, "usage",
                            "with --labels, give the one folder that holds the folders of classes");
    for (size_t i = 0; i < MODEL_COUNT; i++) {
        const char *name = cal_is_model_name(given->paths[i]) ? NULL : self->file_name;
        CAL_TRY(cal_model_source_open(given->paths[i], name, false, &self->sources[i], err));
        CAL_TRY(cal_model_streams_find(&self->sources[i], name, &self->models[i].files, err));
    }
    return self->report_path ? cal_output_check(self->report_path, err) : CAL_OK;
}

static cal_status upload(command *self, cal_error *err)
{
    static const char *const fields[MODEL_COUNT] = {"reference", "model"};
    for (size_t i = 0; i < MODEL_COUNT; i++) {
        cal_status status = cal_remote_model_upload(&self->connection, &self->models[i], err);
        if (status != CAL_OK)
            return cal_fail(err, status, err->code, "%s: %s", self->arguments.paths[i],
                            err->detail);
        json_object_set(self->body, fields[i], json_object_get(self->models[i].document, "id"));
    }
    cal_data_reader reader = {.model = &self->models[REFERENCE],
                              .options = json_object_get(self->body, "fit"),
                              .labels = cal_json_string_at(self->body, "labels")};
    json_t *id = NULL;
    CAL_TRY(cal_data_upload(&self->connection, &self->data, &reader, &id, err));
    json_object_set(self->body, "dataset", id);
    return cal_data_account(&self->data, err);
}

static cal_status evaluate(int argc, char **argv, cal_error *err)
{
    CAL_SCOPED(command) self = {0};
    json_auto_t *job = NULL;
    CAL_TRY(read_command_line(&self, argc, argv, err));
    if (self.arguments.wants_help) {
        fputs(help, stdout);
        return CAL_OK;
    }
    CAL_TRY(find_files(&self, err));
    cal_interrupt_catch();
    CAL_TRY(cal_connection_open(&self.connection, err));
    CAL_TRY(upload(&self, err));
    CAL_TRY(cal_remote_job_run(&self.connection, "/v1/evaluations", self.body, &job, err));
    const json_t *result = json_object_get(job, "result");
    if (self.report_path)
        CAL_TRY(cal_output_json(result, self.report_path, err));
    cal_print_summary("Evaluated", self.arguments.paths[CANDIDATE], result);
    cal_print_warnings(json_object_get(result, "warnings"));
    return CAL_OK;
}

int cal_evaluate_command(int argc, char **argv)
{
    cal_error err = {0};
    return evaluate(argc, argv, &err) == CAL_OK ? EXIT_SUCCESS : cal_print_failure(&err);
}
