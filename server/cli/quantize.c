/* `calibd quantize`: has a daemon calibrate and quantize one model, or all those of a folder. */
#include "engine/base/json.h"
#include "engine/base/text.h"
#include "engine/data/feed/feed.h"
#include "engine/data/formats/paths.h"
#include "engine/recipe/check.h"
#include "server/cli/arguments.h"
#include "server/cli/hub.h"
#include "server/cli/interrupt.h"
#include "server/cli/local_files.h"
#include "server/cli/model_names.h"
#include "server/cli/quantize_folder.h"
#include "server/cli/terminal.h"
#include "server/commands.h"

#include <string.h>

static const char help[] =
    "Usage: calibd quantize MODEL [DATA...] -o OUT [OPTIONS]\n"
    "\n"
    "Calibrates MODEL on all of DATA and writes the quantized model.\n"
    "MODEL is an .onnx file, a folder that holds one, a zip or tar, or hf:OWNER/NAME[@REVISION]\n"
    "for a folder on the Hugging Face hub. DATA is files or folders of arrays, tables, images,\n"
    "sound or text; weights-only and dynamic recipes need none. Text needs the tokenizer.json\n"
    "beside the model.\n"
    "\n"
    "  -o, --output FILE       where to write the model; a folder gets all the models of\n"
    "                          MODEL's folder, with its tokenizer and configuration\n"
    "      --variants LIST     write a folder with any of fp32,q8,fp16,q4,q4f16, under the\n"
    "                          names that transformers.js and sentence-transformers use\n"
    "      --recipe JSON|@FILE how to quantize (default: calibd chooses)\n"
    "      --fit JSON|@FILE    how to read the data: batch_size, preprocess, ...\n"
    "      --report FILE       also write the JSON report\n"
    "      --file-name NAME    which .onnx file of a folder or archive\n" CAL_CONNECTION_HELP;

typedef struct {
    cal_arguments arguments;
    const char *output, *report_path, *file_name;
    cal_variants variants;
    bool needs_data;
    cal_quantization run;

    /* When the output is a folder. */
    cal_model_folder folder;
    cal_output_folder output_folder;
} command;

static void command_clear(command *self)
{
    cal_output_folder_clear(&self->output_folder);
    cal_quantization_clear(&self->run);
    cal_model_folder_clear(&self->folder);
}

/* The daemon would find these mistakes too, but only after the uploads and the fit. */
static cal_status check_options(command *self, cal_error *err)
{
    const cal_quantization *run = &self->run;
    cal_recipe_needs needs;
    CAL_TRY(cal_recipe_check(run->recipe, true, &needs, err));
    CAL_TRY(cal_fit_options_check(run->fit, err));
    if (json_object_get(run->fit, "dataset"))
        return cal_fail(err, CAL_INVALID, "invalid_field",
                        "`dataset` has no use in --fit; give the samples as DATA");
    self->needs_data =
        needs.statistics || (needs.samples_for && !cal_json_string_at(run->recipe, "dataset"));
    return CAL_OK;
}

static bool is_for_genai(const command *self)
{
    return cal_equal(cal_json_string_at(self->run.recipe, "target"), "genai");
}

static cal_status read_command_line(command *self, int argc, char **argv, cal_error *err)
{
    cal_quantization *run = &self->run;
    const char *recipe = NULL, *fit = NULL, *variants = NULL;
    const cal_flag flags[] = {
        {"output", .value = &self->output},
        {"variants", .value = &variants},
        {"recipe", .value = &recipe},
        {"fit", .value = &fit},
        {"report", .value = &self->report_path},
        {"file-name", .value = &self->file_name},
        CAL_CONNECTION_FLAGS(run->connection),
    };
    CAL_TRY(cal_arguments_parse(argc, argv, flags, CAL_COUNT(flags), &self->arguments, err));
    if (self->arguments.wants_help)
        return CAL_OK;
    if (fit && self->arguments.path_count == 1)
        return cal_fail(err, CAL_INVALID, "usage",
                        "--fit says how to read DATA, but none is given");
    CAL_TRY(cal_connection_prepare(&run->connection, err));
    CAL_TRY(cal_json_argument("--recipe", recipe, &run->recipe, err));
    CAL_TRY(cal_json_argument("--fit", fit, &run->fit, err));
    if (variants)
        CAL_TRY(cal_variants_parse(variants, run->recipe, &self->variants, err));
    if (variants && cal_is_model_name(self->output))
        return cal_fail(err, CAL_INVALID, "usage", "--variants writes a folder; give -o one");
    if (is_for_genai(self) && (variants || cal_is_model_name(self->output)))
        return cal_fail(
            err, CAL_INVALID, "usage",
            "the target genai writes a folder with one model; give -o a folder, and no --variants");
    run->reports = self->report_path ? json_object() : NULL;
    return check_options(self, err);
}

/* An output that is neither spelled as a folder nor called .onnx is a folder only for a name on the
 * hub, or for several models. */
static bool wants_folder(const command *self, bool holds_several)
{
    const char *output = self->output;
    bool is_spelled = is_for_genai(self) || cal_is_folder(output) || !*cal_path_base(output);
    return self->variants.count ||
           (!self->file_name && (is_spelled || (holds_several && !cal_is_model_name(output))));
}

static cal_status add_model(cal_quantization *run, const char *name, const char *file_name,
                            cal_error *err)
{
    CAL_PUSH(run->models, run->count, (cal_run_model){.name = name});
    cal_model_streams *files = &run->models[run->count - 1].remote.files;
    return cal_model_streams_find(&run->source, file_name, files, err);
}

static cal_status find_folder(command *self, cal_error *err)
{
    const cal_name_list *models = &self->folder.models;
    CAL_TRY(cal_model_source_as_folder(&self->run.source, err));
    CAL_TRY(cal_model_folder_sort(&self->run.source, self->file_name, &self->folder, err));
    CAL_EACH (name, models->items, models->count) {
        CAL_EACH (variant, self->variants.items, self->variants.count)
            if (!(*variant)->fields && cal_is_float16_name(*name))
                return cal_fail(err, CAL_INVALID, "usage",
                                "%s has no float32 original; leave fp32 out of --variants", *name);
        CAL_TRY(add_model(&self->run, *name, *name, err));
    }
    return CAL_OK;
}

/* It may lie in the output folder, but not in the place of a file that goes there. */
static cal_status check_report_path(const command *self, cal_error *err)
{
    CAL_AUTO char *report = cal_output_resolve(self->report_path);
    CAL_AUTO char *output =
        cal_output_resolve(self->output_folder.path ? self->output_folder.path : self->output);
    const char *rest = strncmp(report, output, strlen(output)) ? "-" : report + strlen(output);
    bool collides = *rest == '/' ? cal_is_model_name(rest) ||
                                       cal_name_list_has(&self->run.source.names, rest + 1)
                                 : cal_is_one_of(rest, CAL_NAMES("", ".data"));
    if (collides)
        return cal_fail(err, CAL_INVALID, "usage", "--report and -o name the same file");
    bool in_new_folder = self->output_folder.path && !cal_is_folder(output) && *rest == '/' &&
                         rest[1] && !strchr(rest + 1, '/');
    return in_new_folder ? CAL_OK : cal_output_check(self->report_path, err);
}

static cal_status find_files(command *self, cal_error *err)
{
    cal_quantization *run = &self->run;
    const char *model = self->arguments.paths[0];
    CAL_TRY(cal_quantization_find_data(run, self->arguments.paths + 1,
                                       self->arguments.path_count - 1, err));
    CAL_TRY(
        cal_model_source_open(model, self->file_name, wants_folder(self, true), &run->source, err));
    size_t models = cal_count_models(&run->source.names);
    bool is_folder = (models || self->variants.count) &&
                     wants_folder(self, models > 1 || cal_is_hub_name(model));
    CAL_TRY(is_folder ? find_folder(self, err) : add_model(run, NULL, self->file_name, err));
    cal_interrupt_catch();
    CAL_TRY(is_folder ? cal_output_folder_open(self->output, &self->output_folder, err)
                      : cal_output_check(self->output, err));
    return self->report_path ? check_report_path(self, err) : CAL_OK;
}

static cal_status write_output(command *self, cal_error *err)
{
    cal_quantization *run = &self->run;
    if (self->output_folder.path)
        return cal_quantize_folder(
            &(cal_folder_request){run, &self->folder, &self->variants, &self->output_folder}, err);
    json_auto_t *job = NULL;
    CAL_TRY(cal_quantization_run(run, run->models, NULL, "", &job, err));
    CAL_TRY(cal_remote_job_save(&run->connection, job, self->output, ".data", err));
    const json_t *result = json_object_get(job, "result");
    cal_print_summary("Wrote", self->output, result);
    cal_print_warnings(json_object_get(result, "warnings"));
    return CAL_OK;
}

/* A folder's has each model's under its name. */
static cal_status write_report(const command *self, cal_error *err)
{
    const json_t *reports = self->run.reports;
    CAL_TRY(cal_make_folders_above(self->report_path, err));
    return cal_output_json(self->output_folder.path ? reports : json_object_get(reports, ""),
                           self->report_path, err);
}

static cal_status quantize(int argc, char **argv, cal_error *err)
{
    CAL_SCOPED(command) self = {0};
    CAL_TRY(read_command_line(&self, argc, argv, err));
    if (self.arguments.wants_help) {
        fputs(help, stdout);
        return CAL_OK;
    }
    CAL_TRY(find_files(&self, err));
    if (self.needs_data && !self.run.data.count && !self.variants.count)
        return cal_fail(err, CAL_INVALID, "invalid_field",
                        "this recipe needs samples; give DATA after MODEL");
    /* What a private daemon keeps of one job could serve only a further variant. */
    if (self.variants.count < 2)
        setenv("CALIBD_MAX_KEPT", "0", 0);
    CAL_TRY(cal_quantization_upload(&self.run, err));
    cal_status status = write_output(&self, err);
    if (self.report_path && (status == CAL_OK || self.run.keeps_report))
        CAL_TRY(write_report(&self, err));
    return status;
}

int cal_quantize_command(int argc, char **argv)
{
    cal_error err = {0};
    return quantize(argc, argv, &err) == CAL_OK ? EXIT_SUCCESS : cal_print_failure(&err);
}
