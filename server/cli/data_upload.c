#include "server/cli/data_upload.h"

#include "engine/base/json.h"
#include "engine/base/map.h"
#include "engine/base/text.h"
#include "engine/data/feed/feed.h"
#include "engine/data/formats/paths.h"
#include "server/cli/terminal.h"

#include <string.h>

enum { MOST_NAMED_FILES = 5 };

typedef struct {
    const cal_data_files *files;
    const cal_data_reader *reader;
} question;

static cal_dtype dtype_named(const char *name)
{
    for (cal_dtype dtype = CAL_F32; dtype <= CAL_I2; dtype++)
        if (cal_equal(name, cal_dtype_name(dtype)))
            return dtype;
    return CAL_UNDEFINED;
}

/* The "inputs" or "outputs" of a model's document, whose names they borrow. The caller frees them.
 */
static cal_port *ports_of(const json_t *model, const char *key, size_t *count)
{
    const json_t *list = json_object_get(model, key);
    *count = json_array_size(list);
    cal_port *ports = cal_alloc(*count + 1, sizeof *ports);
    for (size_t i = 0; i < *count; i++) {
        const json_t *port = json_array_get(list, i), *dims = json_object_get(port, "shape");
        const char *name = cal_json_string_at(port, "name");
        ports[i] = (cal_port){.name = name ? name : "",
                              .dtype = dtype_named(cal_json_string_at(port, "dtype")),
                              .shape.rank = -1};
        if (json_is_array(dims))
            ports[i].shape.rank = (int)CAL_MIN(json_array_size(dims), (size_t)CAL_MAX_RANK);
        for (int axis = 0; axis < ports[i].shape.rank; axis++) {
            const json_t *length = json_array_get(dims, (size_t)axis);
            ports[i].shape.dims[axis] = json_is_integer(length) ? json_integer_value(length) : -1;
        }
    }
    return ports;
}

/* A used file may lie in an archive, which is then the file to send. */
static json_t *choice_of(const cal_data_files *files, json_t *used)
{
    CAL_AUTO char *choice = cal_alloc(files->count + 1, 1);
    CAL_SCOPED(cal_map) marks = {0};
    for (size_t i = 0; i < files->count; i++) {
        const char *member = files->items[i].member;
        choice[i] = cal_is_one_of(cal_path_base(member), cal_companion_names) ? '1' : '0';
        cal_map_put(&marks, member, &choice[i]);
    }
    for (void *at = json_object_iter(used); at; at = json_object_iter_next(used, at)) {
        CAL_AUTO char *path = cal_strdup(json_object_iter_key(at));
        for (char *end = path + strlen(path); end; end = strrchr(path, '/')) {
            *end = '\0';
            char *mark = cal_map_get(&marks, path);
            if (mark)
                *mark = '1';
        }
    }
    return json_string(choice);
}

/* Answers with the `choice`. It reads whatever the files hold, and so runs in a workspace. */
static cal_status choose(const char *folder, void *user, json_t *answer, cal_error *err)
{
    const question *asked = user;
    const cal_data_reader *reader = asked->reader;
    const cal_model_streams *model = &reader->model->files;
    CAL_AUTO char *data_path = cal_format("%s/all-data", folder);
    CAL_AUTO char *model_path = model->companions ? cal_format("%s/companions", folder) : NULL;
    CAL_OWNED(cal_upload_stream) everything = cal_upload_stream_create();
    cal_show_progress("choosing files", 0, 0);
    CAL_EACH (file, asked->files->items, asked->files->count)
        CAL_TRY(cal_upload_stream_add(everything, file->path, file->member, err));
    CAL_TRY(cal_upload_stream_save(everything, data_path, err));
    if (model_path)
        CAL_TRY(cal_upload_stream_save(model->companions, model_path, err));

    json_auto_t *used = json_object();
    CAL_SCOPED(cal_model_files) companions = {.path = model_path, .file_name = model->file_name};
    cal_feed_request request = {.path = data_path,
                                .options = reader->options,
                                .inherited = reader->inherited,
                                .model = &companions,
                                .labels = reader->labels,
                                .scratch = folder,
                                .limits = CAL_DEFAULT_LIMITS,
                                .used_files = used};
    CAL_AUTO cal_port *inputs = ports_of(reader->model->document, "inputs", &request.input_count);
    CAL_AUTO cal_port *outputs =
        ports_of(reader->model->document, "outputs", &request.output_count);
    CAL_AUTO int *batch_axes = cal_alloc(request.input_count + 1, sizeof *batch_axes);
    for (size_t i = 0; i < request.input_count; i++) {
        const json_t *input = json_array_get(json_object_get(reader->model->document, "inputs"), i);
        json_int_t axis = json_integer_value(json_object_get(input, "batch_axis"));
        batch_axes[i] = axis > 0 && axis < inputs[i].shape.rank ? (int)axis : 0;
    }
    request.batch_axes = batch_axes;
    request.inputs = inputs;
    request.outputs = outputs;
    CAL_OWNED(cal_feed) feed = NULL;
    CAL_TRY(cal_feed_open(&request, &feed, err));
    json_object_set_new(answer, "choice", choice_of(asked->files, used));
    return CAL_OK;
}

static bool have_one_extension(const char *a, const char *b)
{
    const char *dot = strrchr(cal_path_base(a), '.');
    return dot && cal_path_has_extension(b, CAL_NAMES(dot + 1));
}

/* Choosing costs a pass over the files, which one numbered series can do without. Where nothing
 * leaves the machine, the fit can choose for itself, unless the files are of several kinds and must
 * be dealt out to models or accounted for. */
static bool needs_choice(const cal_data_files *files, const cal_data_reader *reader, bool is_local)
{
    bool mixed = false, is_series = !json_object_get(reader->options, "files");
    for (size_t i = 1; i < files->count; i++) {
        mixed |= !have_one_extension(files->items[0].path, files->items[i].path);
        is_series &= cal_paths_differ_only_in_digits(files->items[0].path, files->items[i].path);
    }
    return is_local ? mixed && (reader->shares_data || files->from_several_arguments)
                    : files->count > 1 && (mixed || !is_series);
}

cal_status cal_data_upload(const cal_connection *connection, cal_data_files *files,
                           const cal_data_reader *reader, json_t **id, cal_error *err)
{
    json_auto_t *answer = NULL;
    if (needs_choice(files, reader, cal_connection_is_private(connection))) {
        CAL_OWNED(cal_workspace) workspace = NULL;
        CAL_TRY(cal_workspace_call(choose, &(question){files, reader}, "read the data", &workspace,
                                   &answer, err));
    }
    const char *choice = cal_json_string_at(answer, "choice"), *key = choice ? choice : "all";
    if (!json_object_get(files->uploaded, key)) {
        CAL_OWNED(cal_upload_stream) stream = cal_upload_stream_create();
        json_auto_t *dataset = NULL;
        CAL_TRY(cal_data_files_pack(files, choice, stream, err));
        CAL_TRY(cal_http_upload(connection->http, "/v1/datasets", stream, &dataset, err));
        json_object_set(files->uploaded, key, json_object_get(dataset, "id"));
    }
    *id = json_object_get(files->uploaded, key);
    return CAL_OK;
}

cal_status cal_data_save(const char *folder, cal_data_files *files, const cal_data_reader *reader,
                         const char *path, cal_error *err)
{
    json_auto_t *answer = json_object();
    CAL_OWNED(cal_upload_stream) stream = cal_upload_stream_create();
    if (needs_choice(files, reader, true))
        CAL_TRY(choose(folder, &(question){files, reader}, answer, err));
    CAL_TRY(cal_data_files_pack(files, cal_json_string_at(answer, "choice"), stream, err));
    return cal_upload_stream_save(stream, path, err);
}

static bool is_like_a_sent_file(const cal_data_files *files, const cal_data_file *file)
{
    CAL_EACH (other, files->items, files->count)
        if (other->sent &&
            (other->named == file->named || have_one_extension(file->member, other->member)))
            return true;
    return false;
}

cal_status cal_data_account(const cal_data_files *files, cal_error *err)
{
    const char *examples[MOST_NAMED_FILES + 2] = {NULL};
    size_t count = 0;
    CAL_EACH (file, files->items, files->is_packed ? files->count : 0) {
        if (file->sent)
            continue;
        if (file->named && !cal_is_companion(file->path) && !is_like_a_sent_file(files, file))
            return cal_fail(err, CAL_INVALID, "invalid_dataset",
                            "'%s' and the files that the model reads hold different kinds of data; "
                            "leave it out, or convert it",
                            file->path);
        examples[CAL_MIN(count, (size_t)MOST_NAMED_FILES)] =
            count < MOST_NAMED_FILES ? file->path : "...";
        count++;
    }
    CAL_AUTO char *names = cal_join_names(examples);
    if (count)
        cal_print_line(stderr,
                       "warning: passed over %zu file(s) that gave no samples: %s; the fit option "
                       "files chooses what to read",
                       count, names);
    return CAL_OK;
}
