/* read_batches REQUEST: prints what a data set gives a model, for tests to compare value by value.
 *
 * REQUEST is JSON: {path, scratch, inputs: [{name, dtype, shape, batch_axis}], options, labels,
 * limits, quiet, model, outputs}. Without inputs it runs the dataset task. A line of JSON describes
 * each batch and is followed by its tensors' bytes; the last line has the notes, the info or the
 * error. */
#include "engine/base/json.h"
#include "engine/data/feed/feed.h"
#include "engine/tasks/kinds.h"

#include <stdio.h>
#include <string.h>

static void print_line(json_t *line)
{
    json_dumpf(line, stdout, JSON_COMPACT);
    putchar('\n');
    json_decref(line);
}

static cal_port read_port(const json_t *json)
{
    const json_t *dims = json_object_get(json, "shape");
    cal_port port = {cal_json_string_at(json, "name"),
                     (cal_dtype)json_integer_value(json_object_get(json, "dtype")),
                     {json_is_array(dims) ? (int)json_array_size(dims) : -1, {0}}};
    for (int axis = 0; axis < port.shape.rank; axis++)
        port.shape.dims[axis] = json_integer_value(json_array_get(dims, (size_t)axis));
    return port;
}

static cal_port *read_ports(const json_t *list, size_t *count)
{
    cal_port *ports = NULL;
    while (*count < json_array_size(list))
        CAL_PUSH(ports, *count, read_port(json_array_get(list, *count)));
    return ports;
}

static void print_batch(const cal_batch *batch)
{
    const cal_tensors *lists[] = {&batch->inputs, &batch->labels};
    json_t *tensors = json_array();
    CAL_EACH (list, lists, CAL_COUNT(lists))
        CAL_EACH (tensor, (*list)->items, (*list)->count)
            json_array_append_new(tensors, json_pack("[s, i, o]", tensor->name, (int)tensor->dtype,
                                                     cal_shape_json(&tensor->shape)));
    print_line(json_pack("{s:o, s:i, s:i}", "tensors", tensors, "samples", (int)batch->samples,
                         "repeats", (int)batch->repeats));
    CAL_EACH (list, lists, CAL_COUNT(lists))
        CAL_EACH (tensor, (*list)->items, (*list)->count)
            fwrite(tensor->data, 1, cal_tensor_bytes(tensor), stdout);
}

static cal_status feed_all(const cal_task *task, cal_error *err)
{
    size_t input_count = 0, output_count = 0;
    CAL_AUTO cal_port *inputs = read_ports(json_object_get(task->input, "inputs"), &input_count);
    CAL_AUTO cal_port *outputs = read_ports(json_object_get(task->input, "outputs"), &output_count);
    CAL_AUTO int *batch_axes = cal_alloc(input_count + 1, sizeof *batch_axes);
    for (size_t i = 0; i < input_count; i++)
        json_unpack(json_array_get(json_object_get(task->input, "inputs"), i), "{s?i}",
                    "batch_axis", &batch_axes[i]);
    CAL_SCOPED(cal_model_files)
    model = {.path = cal_json_string_at(task->input, "model"),
             .as_version_0_1 = json_is_true(json_object_get(task->input, "as_version_0_1"))};
    cal_feed_request request = {.path = cal_json_string_at(task->input, "path"),
                                .options = json_object_get(task->input, "options"),
                                .inputs = inputs,
                                .batch_axes = batch_axes,
                                .input_count = input_count,
                                .outputs = outputs,
                                .output_count = output_count,
                                .model = &model,
                                .labels = cal_json_string_at(task->input, "labels"),
                                .scratch = task->context.scratch,
                                .limits = task->context.limits};
    CAL_OWNED(cal_feed) feed = NULL;
    CAL_TRY(cal_feed_open(&request, &feed, err));
    for (size_t index = 0; index < cal_feed_batch_count(feed); index++) {
        CAL_SCOPED(cal_batch) batch = {0};
        CAL_TRY(cal_feed_read(feed, index, &batch, err));
        if (!json_is_true(json_object_get(task->input, "quiet")))
            print_batch(&batch);
    }
    json_object_set(task->result, "notes", cal_feed_notes(feed));
    json_object_set(task->result, "files", cal_feed_files(feed));
    return CAL_OK;
}

/* getrusage() would give the peak of the process that started this one, if that was higher. */
static json_int_t peak_bytes(void)
{
    char status[4096] = "";
    FILE *file = fopen("/proc/self/status", "r");
    if (!file)
        return 0;
    const char *line = fread(status, 1, sizeof status - 1, file) ? strstr(status, "VmHWM:") : NULL;
    fclose(file);
    return line ? 1024 * strtoll(line + strlen("VmHWM:"), NULL, 10) : 0;
}

int main(int argc, char **argv)
{
    json_auto_t *request = argc == 2 ? json_loads(argv[1], 0, NULL) : NULL;
    if (!request)
        return EXIT_FAILURE;
    cal_task task = {.input = request,
                     .result = json_object(),
                     .context = {.scratch = cal_json_string_at(request, "scratch"),
                                 .limits = CAL_DEFAULT_LIMITS}};
    json_unpack(json_object_get(request, "limits"), "{s?I, s?I, s?i}", "expanded_bytes",
                &task.context.limits.expanded_bytes, "image_pixels",
                &task.context.limits.image_pixels, "json_depth", &task.context.limits.json_depth);
    cal_error err = {0};
    bool has_model = json_is_array(json_object_get(request, "inputs"));
    if ((has_model ? feed_all(&task, &err) : cal_task_dataset(&task, &err)) != CAL_OK)
        json_object_set_new(task.result, "error", cal_error_to_json(&err));
    json_object_set_new(task.result, "peak_bytes", json_integer(peak_bytes()));
    print_line(task.result);
    return EXIT_SUCCESS;
}
