#include "server/cli/quantize_folder.h"

#include "api/summary.h"
#include "engine/base/file.h"
#include "engine/base/json.h"
#include "engine/base/text.h"
#include "engine/data/formats/paths.h"
#include "server/cli/external_data.h"
#include "server/cli/hub.h"
#include "server/cli/model_names.h"
#include "server/cli/terminal.h"

#include <string.h>

typedef struct {
    const cal_folder_request *request;
    cal_name_list written; /* the models */
    json_t *results;       /* for each of those its job's result, or only its size for a copy */
} writer;

static void writer_clear(writer *self)
{
    cal_name_list_clear(&self->written);
    json_decref(self->results);
}

static cal_status copy_file(const writer *self, const char *from, const char *to, cal_error *err)
{
    CAL_AUTO char *from_path = cal_format("%s/%s", self->request->run->source.path, from);
    CAL_AUTO char *to_path = NULL;
    CAL_SCOPED(cal_mapping) file = {0};
    CAL_TRY(cal_output_folder_place(self->request->output, to, &to_path, err));
    CAL_TRY(cal_mapping_open(from_path, &file, err));
    return cal_file_write(to_path, file.bytes, file.size_bytes, err);
}

/* Among variants, its external data is renamed to what transformers.js asks for. */
static cal_status copy_model(writer *self, const char *from, const char *to, cal_error *err)
{
    CAL_SCOPED(cal_name_list) locations = {0};
    CAL_AUTO char *path = NULL;
    json_auto_t *renames = json_object();
    CAL_TRY(copy_file(self, from, to, err));
    CAL_TRY(cal_output_folder_place(self->request->output, to, &path, err));
    CAL_TRY(cal_external_data_list(path, &locations, err));
    for (size_t i = 0; i < locations.count; i++) {
        const char *location = locations.items[i];
        CAL_AUTO char *old_name = cal_path_resolve(from, location);
        if (!old_name)
            continue;
        CAL_AUTO char *name =
            self->request->variants->count ? cal_loader_data_name(to, i) : cal_strdup(old_name);
        if (self->request->variants->count && !cal_equal(cal_path_base(name), location))
            json_object_set_new_nocheck(renames, location,
                                        json_string_nocheck(cal_path_base(name)));
        CAL_TRY(copy_file(self, old_name, name, err));
    }
    cal_name_list_add(&self->written, to);
    return json_object_size(renames) ? cal_external_data_rename(path, renames, err) : CAL_OK;
}

static cal_status keep_model(writer *self, const cal_run_model *model, const char *name,
                             cal_error *err)
{
    json_t *size = json_object_get(model->remote.document, "model_bytes");
    json_array_append_new(self->results,
                          json_pack("{sO? sO?}", "size_bytes", size, "float_size_bytes", size));
    return copy_model(self, model->name, name, err);
}

/* The loader needs every model, so one that leaves nothing to do is kept. */
static cal_status quantize_or_keep(writer *self, cal_run_model *model, json_t *fields,
                                   const char *name, cal_error *err)
{
    cal_quantization *run = self->request->run;
    json_auto_t *job = NULL;
    CAL_AUTO char *path = NULL;
    cal_status status = cal_quantization_run(run, model, fields, name, &job, err);
    if (status != CAL_OK &&
        cal_is_one_of(err->code, CAL_NAMES("already_quantized", "nothing_to_quantize"))) {
        cal_print_line(stderr, "warning: %s is copied as it is: %s", model->name, err->detail);
        return keep_model(self, model, name, err);
    }
    CAL_TRY(status);
    CAL_TRY(cal_output_folder_place(self->request->output, name, &path, err));
    cal_name_list_add(&self->written, name);
    json_array_append(self->results, json_object_get(job, "result"));
    return cal_remote_job_save(&run->connection, job, path, "_data", err);
}

/* A model's name in the result, with a variant's suffix. A float16 original loses its own, which
 * would be untrue. Variants go into onnx/, where loaders look, and a lone model there is "model".
 */
static char *result_name(const cal_folder_request *request, const char *name, const char *suffix)
{
    const cal_name_list *models = &request->folder->models;
    bool moves = request->variants->count > 0;
    CAL_EACH (other, models->items, models->count)
        moves &= !strchr(*other, '/');
    if (moves && models->count == 1)
        return cal_format("onnx/model%s.onnx", suffix);
    const char *extension = strrchr(name, '.');
    const char *end = cal_is_float16_name(name) ? name + cal_model_stem_length(name) : extension;
    return cal_format("%s%.*s%s%s", moves ? "onnx/" : "", (int)(end - name), name, suffix,
                      extension);
}

static cal_status write_model(writer *self, cal_run_model *model, cal_error *err)
{
    const cal_variants *variants = self->request->variants;
    if (cal_run_model_refusal(model))
        return quantize_or_keep(self, model, NULL, model->name, err);
    if (!variants->count) {
        CAL_AUTO char *name = result_name(self->request, model->name, "");
        return quantize_or_keep(self, model, NULL, name, err);
    }
    CAL_EACH (variant, variants->items, variants->count) {
        CAL_AUTO char *name = result_name(self->request, model->name, (*variant)->suffix);
        json_auto_t *fields = cal_variant_fields(*variant);
        cal_status status = fields ? quantize_or_keep(self, model, fields, name, err)
                                   : keep_model(self, model, name, err);
        if (status != CAL_OK)
            return cal_fail(err, status, err->code, "as %s: %s", (*variant)->name, err->detail);
    }
    return CAL_OK;
}

static cal_status update_config(const writer *self, cal_error *err)
{
    const cal_folder_request *request = self->request;
    cal_variants held = *request->variants;
    /* The hub's own variants were not fetched, so only the plain names are there. */
    if (!held.count && cal_is_hub_name(request->run->source.argument))
        CAL_TRY(cal_variants_parse("fp32", NULL, &held, err));
    cal_written_folder written = {request->output->draft_path, &self->written, &held, false};
    CAL_EACH (model, request->run->models, request->run->count)
        written.has_cache |= cal_run_model_has_port(model, "inputs", "past_key_values*");
    return cal_variants_update_config(&written, err);
}

/* The job describes its model for onnxruntime-genai, but does not know what the file is called. */
static cal_status write_genai_config(const writer *self, cal_error *err)
{
    for (size_t i = 0; i < self->written.count; i++) {
        json_t *config = json_object_get(json_array_get(self->results, i), "genai_config");
        if (!config)
            continue;
        json_object_set_new(json_object_get(json_object_get(config, "model"), "decoder"),
                            "filename", cal_json_text(self->written.items[i]));
        CAL_AUTO char *path = NULL;
        CAL_TRY(cal_output_folder_place(self->request->output, "genai_config.json", &path, err));
        CAL_TRY(cal_json_save(config, path, err));
    }
    return CAL_OK;
}

static void print_table(const writer *self)
{
    int width = 0;
    CAL_EACH (name, self->written.items, self->written.count)
        width = CAL_MAX(width, (int)strlen(*name));
    cal_print_line(stdout, "Wrote %s", self->request->output->path);
    for (size_t i = 0; i < self->written.count; i++) {
        CAL_AUTO char *row = cal_summary_row(json_array_get(self->results, i));
        cal_print_line(stdout, "  %-*s  %s", width, self->written.items[i], row);
    }
}

/* A warning that several files share, such as one about the data, is shown once. */
static void print_results(const writer *self)
{
    json_auto_t *shown = json_object();
    if (self->request->variants->count)
        print_table(self);
    size_t index;
    json_t *result;
    json_array_foreach (self->results, index, result) {
        const char *name = self->written.items[index];
        CAL_AUTO char *path = cal_format("%s/%s", self->request->output->path, name);
        const json_t *warnings = json_object_get(result, "warnings");
        if (warnings && !self->request->variants->count)
            cal_print_summary("Wrote", path, result);
        for (size_t i = 0; i < json_array_size(warnings); i++) {
            const char *detail = cal_json_string_at(json_array_get(warnings, i), "detail");
            const char *code = cal_json_string_at(json_array_get(warnings, i), "code");
            if (code && detail && !json_object_get(shown, detail))
                cal_print_line(stderr, "warning: %s: %s: %s", code, name, detail);
            json_object_set_new(shown, detail, json_true());
        }
    }
}

static void print_left_out(const cal_name_list *names, const char *reason)
{
    if (names->count == 1)
        cal_print_line(stderr, "warning: %s is left out, as %s", names->items[0], reason);
    else if (names->count)
        cal_print_line(stderr, "warning: %s and %zu more are left out, as %s", names->items[0],
                       names->count - 1, reason);
}

cal_status cal_quantize_folder(const cal_folder_request *request, cal_error *err)
{
    const cal_model_folder *folder = request->folder;
    bool keeps_variants = !request->variants->count;
    CAL_SCOPED(writer) self = {.request = request, .results = json_array()};
    /* These come first, so that a stray file cannot replace a result's external data. */
    CAL_EACH (name, folder->others.items, folder->others.count)
        CAL_TRY(copy_file(&self, *name, *name, err));
    CAL_EACH (model, request->run->models, request->run->count)
        CAL_TRY(cal_run_model_blame(model, write_model(&self, model, err), err));
    CAL_EACH (name, folder->variants.items, keeps_variants ? folder->variants.count : 0)
        CAL_TRY(copy_model(&self, *name, *name, err));
    CAL_TRY(update_config(&self, err));
    CAL_TRY(write_genai_config(&self, err));
    CAL_TRY(cal_output_folder_publish(request->output, err));

    print_results(&self);
    cal_print_line(stdout, "Copied %zu other files to %s",
                   folder->others.count + (keeps_variants ? folder->variants.count : 0),
                   request->output->path);
    print_left_out(&folder->checkpoints, "float weights for another framework");
    print_left_out(&folder->data, "part of this command's data or settings");
    if (!keeps_variants)
        print_left_out(&folder->variants, "an earlier variant");
    return CAL_OK;
}
